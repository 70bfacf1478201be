// quantize, dequantize, pack and unpack.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/limits.hpp"
#include "cubemm/ops/quantize.hpp"
#include "library_call.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

DType parse_float_type(const char* name, std::string_view text) {
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    if (text == name_of(type)) return type;
  }
  fail<TypeError>(name, " is ", text, "; expected float32, float16 or bfloat16");
}

nb::tuple call_quantize(nb::handle x, nb::handle format_name, nb::handle rounding_name) {
  const DType format = parse_format("format", format_name, is_mx);
  const auto rounding = static_cast<ScaleRounding>(
      parse_word("scale_rounding", rounding_name, {"floor", "ceil", "rceil", "even"}));
  Array array("x", x);
  const ConstView values = array.view(array.float_type(), Fold::kStack);
  check_operand("x", values);
  const auto allocate = [&](int64_t cols) {
    return Array::allocate(array.library(), array.shape().with_last(cols), DType::kE8M0);
  };
  Array data = allocate(storage_bytes(format, values.cols));
  Array scales = allocate(block_count(values.cols));
  View elements = data.view(format, Fold::kStack);
  elements.cols = values.cols;
  const View scale_codes = scales.view(DType::kE8M0, Fold::kStack);
  {
    const LibraryCall scope;
    quantize(values, elements, scale_codes, rounding);
  }
  return nb::make_tuple(data.object(), scales.object(), values.cols);
}

nb::object call_dequantize(nb::handle x, std::string_view dtype) {
  const DType type = parse_float_type("dtype", dtype);
  const ImportedOperand imported = import_operand("the tensor", x, Fold::kStack);
  Array out = Array::allocate(imported.library, imported.shape, type);
  const View values = out.view(type, Fold::kStack);
  {
    const LibraryCall scope;
    dequantize(imported.operand, values);
  }
  return out.object();
}

PackedWeight call_pack(nb::handle w) {
  const ImportedOperand imported = import_weights("w", w, 2, 3);
  std::shared_ptr<const PackedWeights> packed;
  {
    const LibraryCall scope;
    packed = std::make_shared<const PackedWeights>(imported.operand);
  }
  return {packed, *packed, imported.shape, imported.library};
}

/// The first index and the count.
std::pair<int64_t, int64_t> parse_slice(const char* name, nb::handle slice, int64_t extent) {
  if (!nb::isinstance<nb::slice>(slice)) {
    fail<TypeError>(name, " is a ", class_of(slice), "; expected a slice");
  }
  const auto [start, stop, step, count] = nb::borrow<nb::slice>(slice).compute(extent);
  if (step != 1) fail(name, " has step ", step, "; expected 1");
  return {start, count};
}

nb::object call_unpack(PackedWeight w, nb::handle rows) {
  const auto [first, count] = parse_slice("rows", rows, w.operand.rows());
  w.operand = w.operand.slice_rows(first, count);
  w.shape.extents[w.shape.rank - 2] = w.operand.rows();
  const DType type = w.operand.type();
  const int64_t k = w.operand.k();
  Array data = Array::allocate(
      w.library, w.shape.with_last(has_scales(type) ? storage_bytes(type, k) : k), type);
  Array scales =
      Array::allocate(w.library, w.shape.with_last(is_mx(type) ? block_count(k) : 0), DType::kE8M0);
  View elements = data.view(type, Fold::kStack);
  elements.cols = k;
  const View scale_codes = is_mx(type) ? scales.view(DType::kE8M0, Fold::kStack) : View{};
  {
    const LibraryCall scope;
    unpack(w.operand, elements, scale_codes);
  }
  if (is_mx(type)) return mx_tensor_type()(data.object(), scales.object(), name_of(type), k);
  return is_gguf(type) ? gguf_tensor_type()(data.object(), name_of(type)) : data.object();
}

PackedWeight range_of(PackedWeight w, nb::handle slice) {
  const auto [first, count] = parse_slice("the index", slice, w.operand.groups());
  const int64_t stride = w.operand.elements.group_stride;
  w.operand = w.operand.group(first);
  w.operand.elements.group_stride = stride;
  w.shape.extents[0] = w.operand.elements.groups = w.operand.scales.groups = count;
  return w;
}

PackedWeight groups_of(const PackedWeight& w, nb::handle item) {
  if (w.shape.rank != 3) fail<TypeError>("w has shape ", w.shape.text(), "; expected groups");
  if (nb::isinstance<nb::slice>(item)) return range_of(w, item);
  int64_t index = 0;
  if (!nb::try_cast(item, index)) {
    fail<TypeError>("the index is ", nb::repr(item).c_str(), "; expected a group or a slice");
  }
  const int64_t groups = w.operand.groups();
  if (index < -groups || index >= groups) {
    fail<std::out_of_range>("the index is ", index, "; expected one of ", groups, " groups");
  }
  return {w.owner,
          w.operand.group(index < 0 ? index + groups : index),
          {{w.operand.rows(), w.operand.k()}, 2},
          w.library};
}

int64_t bytes_of(const PackedWeight& w) {
  const int64_t group_bytes = static_cast<Operand>(*w.owner).elements.group_stride;
  return w.operand.groups() * group_bytes;
}

/// One block's elements and bytes, and the type of the scale that it starts with.
nb::tuple gguf_block(nb::handle format_name) {
  const DType format = parse_format("format", format_name, is_gguf);
  return nb::make_tuple(kScaleBlock, storage_bytes(format, kScaleBlock),
                        name_of(format_of(format).scale));
}

nb::tuple names_in(bool (*in_family)(DType)) {
  nb::list names;
  for (const Format& format : kFormatTable) {
    if (in_family(format.type)) names.append(name_of(format.type));
  }
  return nb::tuple(names);
}

}  // namespace

void bind_tensors(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("register_tensors", register_tensors);
  module.def("quantize", call_quantize, any, any, any);
  module.def("dequantize", call_dequantize);
  module.def("pack", call_pack, any);
  module.def(
      "element_bits",
      [](nb::handle format) { return bit_width(parse_format("format", format, is_mx)); }, any);
  module.def("gguf_block", gguf_block, any);
  module.attr("FORMATS") = names_in(is_mx);
  module.attr("GGUF_FORMATS") = names_in(is_gguf);

  nb::class_<PackedWeight>(module, "PackedWeight", "Weights in the kernels' order; see pack.")
      .def("unpack", call_unpack, nb::arg("rows") = nb::slice(nb::none(), nb::none(), nb::none()),
           "A copy of the weights, or of a slice of each group's rows, as before packing.")
      .def_prop_ro("nbytes", bytes_of)
      .def_prop_ro("shape", [](const PackedWeight& w) { return w.shape.tuple(); })
      .def_prop_ro("format", [](const PackedWeight& w) { return name_of(w.operand.type()); })
      .def("__len__", [](const PackedWeight& w) { return w.shape.extents[0]; })
      .def("__getitem__", groups_of, any)
      // Nothing can change it, so a copy is itself. The packed order is no file format.
      .def("__copy__", [](nb::object w) { return w; })
      .def("__deepcopy__", [](nb::object w, nb::handle /*memo*/) { return w; })
      .def("__reduce__",
           [](nb::handle w) {
             return nb::make_tuple(nb::module_::import_("cubemm").attr("pack"),
                                   nb::make_tuple(w.attr("unpack")()));
           })
      .def("__repr__", [](const PackedWeight& w) {
        return nb::str("PackedWeight(format={!r}, shape={})")
            .format(name_of(w.operand.type()), w.shape.tuple());
      });
}

}  // namespace cubemm::python
