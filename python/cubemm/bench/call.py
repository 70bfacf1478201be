"""One call of any public operation, described by its types and sizes."""

from dataclasses import dataclass

from cubemm import FORMATS
from cubemm.bench.tensors import bytes_of

FLOATS = ("float32", "bfloat16", "float16")
DENSE_TYPES = (*FLOATS, "int8")
LAYOUTS = ("NN", "NT", "TN", "TT")
CONVERSIONS = ("quantize", "pack")
TOP_K = 4
"""Of a `moe` call."""


@dataclass(frozen=True)
class Call:
    """`groups` products of x [m, k] and w [n, k], with the operations' default output type.

    matmul          `groups` is the batch; `layout` says which of a and b is transposed
    grouped_linear  m is the mean of the groups' rows
    grouped_matmul  k is the mean of the groups' depths
    moe             k is H and n is I; each of m tokens takes TOP_K of `groups` experts
    quantize        x [n, k] to the format `w`
    pack            w [groups, n, k]
    """

    operation: str
    x: str
    w: str
    m: int
    n: int
    k: int
    groups: int = 1
    layout: str = "NT"
    packed: bool = False
    activations: str | None = None

    @property
    def out(self) -> str:
        return "float32" if self.x in FORMATS else "int32" if self.x == "int8" else self.x

    @property
    def operations(self) -> float:
        if self.operation in CONVERSIONS:
            return 0
        products = 3 * TOP_K if self.operation == "moe" else self.groups
        return 2.0 * products * self.m * self.n * self.k

    @property
    def weight_bytes(self) -> float:
        matrices = 3 * self.groups if self.operation == "moe" else self.groups
        kind = self.x if self.operation == "quantize" else self.w
        return matrices * self.n * self.k * bytes_of(kind)

    def bytes_moved(self, active_groups: int) -> float:
        """The weights in use, the input and the output, once each."""
        if self.operation in CONVERSIONS:
            return self.weight_bytes + self.groups * self.n * self.k * bytes_of(self.w)
        rows, columns = (
            (self.m, self.k) if self.operation == "moe" else (self.groups * self.m, self.n)
        )
        row_bytes = self.k * bytes_of(self.x) + columns * bytes_of(self.out)
        return self.weight_bytes * active_groups / self.groups + rows * row_bytes

    def __str__(self) -> str:
        stack = f"{self.groups} of " if self.groups > 1 else ""
        if self.operation == "quantize":
            return f"quantize {self.n}x{self.k} {self.x} to {self.w}"
        if self.operation == "pack":
            return f"pack {stack}{self.n}x{self.k} {self.w}"
        layout = f" {self.layout}" if self.operation == "matmul" else ""
        x = f"{self.x} as {self.activations}" if self.activations else self.x
        w = f"packed {self.w}" if self.packed else self.w
        return f"{self.operation} {stack}{self.m}x{self.n}x{self.k}{layout}, {x} by {w}"
