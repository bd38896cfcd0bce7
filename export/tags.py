"""The tags that carry a precision plan from the captured graph to the converter.

They are kept in `node.meta["custom"]`, which lowerings and `torch.export` copy to the nodes that they make.

    layer        the name of the learned layer, in the captured graph, that this node came from
    protected    why the node must not be quantized
    quantized    a layer's "int8", "int8-weights" or "palettized"
    float_type   "fp16" or "fp32"
    fp32_reason  why the node is pinned to fp32 among fp16 ones
    winograd     how many axes of a convolution are transformed
"""

from torch.fx import GraphModule, Node


def tag(node: Node, **tags: str) -> None:
    node.meta["custom"] = node.meta.get("custom", {}) | tags


def _read(node: Node, name: str) -> str:
    return node.meta.get("custom", {}).get(name, "")


def layer_name(node: Node) -> str:
    return _read(node, "layer")


def why_protected(node: Node) -> str:
    return _read(node, "protected")


def quantization_of(node: Node) -> str:
    return _read(node, "quantized")


def float_type_of(node: Node) -> str:
    return _read(node, "float_type") or "fp32"


def pin_to_fp32(node: Node, reason: str) -> None:
    tag(node, float_type="fp32", fp32_reason=reason)


def why_fp32(node: Node) -> str:
    return _read(node, "fp32_reason")


def is_pinned_to_fp32(node: Node) -> bool:
    return bool(why_fp32(node))


def uses_fp16(program: GraphModule) -> bool:
    return any(float_type_of(node) == "fp16" for node in program.graph.nodes)
