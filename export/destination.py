"""The folder that a bundle is written to: which folders are refused, and which of their files may be replaced."""

from contextlib import AbstractContextManager
from pathlib import Path

from burstport.bundle import MANIFEST, RESULTS, DamagedManifest, read_manifest
from burstport.errors import BurstportError
from burstport.files import check_destination, visible_entries, whole_folder

from .targets import TARGET_MODULES, find_target


def whole_bundle(out: Path, *, overwrite: bool = False) -> AbstractContextManager[Path]:
    """Yield a scratch folder that becomes the bundle `out`. Of what `out` holds, only an earlier export is deleted."""
    first_look = True

    def replaceable() -> list[str]:
        nonlocal first_look
        # What the user saves there during the export just stays.
        names = replaceable_files(out, overwrite=overwrite, allow_other_files=not first_look)
        first_look = False
        return names

    return whole_folder(out, replaceable, last=MANIFEST)


def replaceable_files(out: Path, *, overwrite: bool, allow_other_files: bool = False) -> list[str]:
    """List the files that an earlier export wrote in `out`, or refuse `out` as the place for a new bundle."""
    is_bundle = (out / MANIFEST).is_file()
    try:
        names = [MANIFEST, *read_manifest(out / MANIFEST).files] if is_bundle else []
    except DamagedManifest:  # or another program's
        names = _usual_files(out)
    if out.is_file() or (is_bundle and not names):
        raise BurstportError(f"{out} exists and is not a bundle. Choose a new or empty folder.")
    if is_bundle:
        check_destination(out, overwrite=overwrite)
    if out.is_dir() and not allow_other_files and visible_entries(out):
        if not is_bundle:
            raise BurstportError(f"{out} exists and is not a bundle. Choose a new or empty folder.")
        for path in out.rglob("*"):
            name = path.relative_to(out).as_posix()
            is_spared = path.is_symlink() or "/." in f"/{name}" or name.startswith(f"{RESULTS}/")
            if path.is_file() and name not in names and not is_spared:
                raise BurstportError(f"{path} is no part of the bundle {out}. Move that file, or choose a new folder.")
    return names


def _usual_files(folder: Path) -> list[str]:
    """The files under the names that export gives, for a bundle whose manifest cannot list them."""
    references = list(folder.glob("reference/*.safetensors"))
    if not references or not (folder / "golden").is_dir():
        return []
    found = [folder / MANIFEST, *references, *folder.glob("host_steps/*.npz")]
    suffixes = {find_target(name).suffix for name in TARGET_MODULES}
    for name in (path.stem for path in references):
        found += folder.glob(f"golden/{name}-*.npz")
        for artifact in (folder / f"{name}{suffix}" for suffix in suffixes):
            found += (artifact, *artifact.rglob("*"))
    return [path.relative_to(folder).as_posix() for path in found if path.is_file()]
