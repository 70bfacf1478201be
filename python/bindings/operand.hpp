// Python's arrays, MXTensors, GGUFTensors and packed weights as the library's operands.
#pragma once

#include <memory>

#include "array.hpp"
#include "cubemm/ops/pack.hpp"

namespace cubemm::python {

/// cubemm.PackedWeight: some or all groups of a PackedWeights.
struct PackedWeight {
  std::shared_ptr<const PackedWeights> owner;
  Operand operand;
  Dims shape;
  Library library;  // of the weights that were packed
};

struct ImportedOperand {
  Operand operand;
  Dims shape;
  Library library = Library::kNumpy;
  /// Keeps the memory alive while the GIL is released.
  std::array<nb::object, 2> owners;
};

ImportedOperand import_operand(const char* name, nb::handle object, Fold fold);

/// An array, MXTensor, GGUFTensor or PackedWeight with `least` to `most` axes.
ImportedOperand import_weights(const char* name, nb::handle object, int least, int most);

/// Weights [G, N, K], as one stack or as a list of equal shapes.
struct ImportedGroups {
  ImportedGroups(const char* name, nb::handle object);

  /// Whether importing `object` again would give the same views, at least of these groups. Numbers
  /// that name no group are ignored.
  bool is_current(const char* name, nb::handle object, std::span<const int64_t> groups) const;

  bool is_list;
  std::vector<Operand> operands;
  Dims shape;
  std::vector<std::array<nb::object, 2>> owners;
};

std::optional<DType> find_type(std::string_view name);

/// A format of one family, such as is_mx, by name; with `or_int8`, "int8" too.
DType parse_format(const char* name, nb::handle text, bool (*in_family)(DType),
                   bool or_int8 = false);

/// Tells the bindings which Python classes MXTensor and GGUFTensor are.
void register_tensors(nb::handle mx_tensor, nb::handle gguf_tensor);
nb::handle mx_tensor_type();
nb::handle gguf_tensor_type();

}  // namespace cubemm::python
