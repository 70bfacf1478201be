#include "operand.hpp"

#include <nanobind/stl/string_view.h>

#include "cubemm/core/error.hpp"
#include "cubemm/core/limits.hpp"

namespace cubemm::python {

namespace {

/// Set once, while cubemm is imported. Interned names make the attribute look-ups quick.
struct {
  nb::handle mx_type, gguf_type, data, scales, format, k;
} tensors;

bool is_a(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr()));
}

/// Reads the arrays afresh on each call, because PyTorch may move a tensor's storage.
ImportedOperand import_mx(const char* name, nb::handle object, Fold fold) {
  Array data(name, object.attr(tensors.data));
  Array scales(name, object.attr(tensors.scales));
  data.require_bytes();
  scales.require_bytes();
  const auto k = nb::cast<int64_t>(object.attr(tensors.k));
  View elements = data.view(parse_format("format", object.attr(tensors.format), is_mx), fold);
  data.require_shape(data.shape().with_last(storage_bytes(elements.type, k)));
  elements.cols = k;
  const View scale_codes = scales.view(DType::kE8M0, fold);
  return {{elements, scale_codes},
          data.shape().with_last(k),
          data.library(),
          {data.object(), scales.object()}};
}

ImportedOperand import_gguf(const char* name, nb::handle object, Fold fold) {
  Array data(name, object.attr(tensors.data));
  data.require_bytes();
  View blocks = data.view(parse_format("format", object.attr(tensors.format), is_gguf), fold);
  const int64_t block_bytes = storage_bytes(blocks.type, kScaleBlock);
  if (blocks.cols % block_bytes != 0) {
    fail(name, " has rows of ", blocks.cols, " bytes; expected a multiple of ", block_bytes);
  }
  blocks.cols = blocks.cols / block_bytes * kScaleBlock;
  return {blocks, data.shape().with_last(blocks.cols), data.library(), {data.object()}};
}

}  // namespace

void register_tensors(nb::handle mx_tensor, nb::handle gguf_tensor) {
  tensors = {mx_tensor.inc_ref(),
             gguf_tensor.inc_ref(),
             PyUnicode_InternFromString("data"),
             PyUnicode_InternFromString("scales"),
             PyUnicode_InternFromString("format"),
             PyUnicode_InternFromString("k")};
}

nb::handle mx_tensor_type() { return tensors.mx_type; }
nb::handle gguf_tensor_type() { return tensors.gguf_type; }

std::optional<DType> find_type(std::string_view name) {
  for (const Format& format : kFormatTable) {
    if (name == format.name) return format.type;
  }
  return std::nullopt;
}

DType parse_format(const char* name, nb::handle text, bool (*in_family)(DType), bool or_int8) {
  std::string_view wanted;
  if (!nb::try_cast(text, wanted)) {
    fail<TypeError>(name, " is a ", class_of(text), "; expected a format's name");
  }
  if (or_int8 && wanted == name_of(DType::kInt8)) return DType::kInt8;
  if (const auto type = find_type(wanted); type && in_family(*type)) return *type;
  std::string names = or_int8 ? "int8" : "";
  for (const Format& format : kFormatTable) {
    if (in_family(format.type)) names.append(names.empty() ? "" : ", ").append(format.name);
  }
  fail(name, " is ", nb::repr(text).c_str(), "; expected one of ", names);
}

ImportedOperand import_operand(const char* name, nb::handle object, Fold fold) {
  ImportedOperand imported;
  if (is_a(object, tensors.mx_type)) {
    imported = import_mx(name, object, fold);
  } else if (is_a(object, tensors.gguf_type)) {
    imported = import_gguf(name, object, fold);
  } else {
    Array array(name, object);
    imported.operand = array.view(array.dense_type(), fold);
    imported.shape = array.shape();
    imported.library = array.library();
    imported.owners[0] = array.object();
  }
  check_operand(name, imported.operand);
  return imported;
}

ImportedOperand import_weights(const char* name, nb::handle object, int least, int most) {
  ImportedOperand imported;
  if (nb::isinstance<PackedWeight>(object)) {
    const auto& packed = nb::cast<const PackedWeight&>(object);
    imported = {packed.operand, packed.shape, packed.library, {nb::borrow(object)}};
  } else {
    imported = import_operand(name, object, Fold::kStack);
  }
  if (imported.shape.rank < least || imported.shape.rank > most) {
    fail(name, " has shape ", imported.shape.text(), "; expected ",
         least == 3  ? "[G, N, K]"
         : most == 2 ? "[N, K]"
                     : "[N, K] or [G, N, K]");
  }
  return imported;
}

ImportedGroups::ImportedGroups(const char* name, nb::handle object)
    : is_list(nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
  const auto add = [&](ImportedOperand imported) {
    if (!operands.empty() && imported.shape != shape) {
      fail(name, "[", operands.size(), "] has shape ", imported.shape.text(), "; expected ",
           shape.text(), " like ", name, "[0]");
    }
    shape = imported.shape;
    operands.push_back(imported.operand);
    owners.push_back(std::move(imported.owners));
  };
  if (!is_list) {
    add(import_weights(name, object, 3, 3));
    return;
  }
  for (const nb::handle group : object) {
    ImportedOperand imported;
    in_group(operands.size(), [&] { imported = import_weights(name, group, 2, 2); });
    add(std::move(imported));
  }
  if (operands.empty()) fail(name, " is an empty list; expected a weight that gives N");
  shape = {{std::ssize(operands), shape.extents[0], shape.extents[1]}, 3};
}

bool ImportedGroups::is_current(const char* name, nb::handle object,
                                std::span<const int64_t> groups) const {
  const auto is_unchanged = [&](const Operand& operand, nb::handle weights, int rank) {
    return operand.packed || import_weights(name, weights, rank, rank).operand == operand;
  };
  if (!is_list) return is_unchanged(operands.front(), object, 3);
  std::vector<bool> is_checked(operands.size());
  for (const int64_t group : groups) {
    if (group < 0 || group >= std::ssize(operands) || is_checked[group]) continue;
    if (!is_unchanged(operands[group], object[group], 2)) return false;
    is_checked[group] = true;
  }
  return true;
}

}  // namespace cubemm::python
