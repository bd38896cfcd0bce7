"""Runs a command, as root, where the servers that it starts cannot be reached and cannot outlive it.

It gets a network with only loopback, and processes and mounts of its own. vsock ignores network namespaces, and adbd
listens on it, so seccomp denies that.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys

ALLOW, FAIL_WITH, EQUALS = 0x7FFF0000, 0x00050000, 4  # from seccomp.h
INSIDE = "--inside"


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("_", ctypes.c_uint64),
    )


def deny_vsock() -> None:
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    call, family = seccomp.seccomp_syscall_resolve_name(b"socket"), Comparison(0, EQUALS, socket.AF_VSOCK)
    refusal = FAIL_WITH | errno.EPERM
    if seccomp.seccomp_rule_add_array(rules, refusal, call, 1, ctypes.byref(family)) or seccomp.seccomp_load(rules):
        sys.exit("seccomp cannot deny vsock here, so nothing was run.")


if sys.argv[1] != INSIDE:
    namespaces = ["--net", "--pid", "--mount", "--mount-proc", "--fork", "--kill-child"]
    os.execvp("unshare", ["unshare", *namespaces, sys.executable, __file__, INSIDE, *sys.argv[1:]])
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
deny_vsock()
os.execvpe(sys.argv[2], sys.argv[2:], os.environ | {"BURSTPORT_TEST_CONFINED": "1"})
