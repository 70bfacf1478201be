"""Writing and comparing the files of checkpoint tests."""

import gguf
import numpy as np


def write_gguf(file, tensors, order=gguf.GGUFEndian.LITTLE):
    writer = gguf.GGUFWriter(file, "gpt-oss", endianess=order)
    for name, (values, kind) in tensors.items():
        data = gguf.quantize(values, kind)
        if kind == gguf.GGMLQuantizationType.BF16:  # so that the writer swaps its bytes
            data = data.view(np.uint16)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
