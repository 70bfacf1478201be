// From the CPU and the operand types to a kernel family.
#pragma once

#include <optional>
#include <string_view>

#include "cpu/kernels.hpp"

namespace cubemm::cpu {

struct InstructionSet {
  std::string_view name;
  bool (*is_supported)();  // given that the one before it is
  const RowKernels* rows;
  const Family* fp32;
  const Family* int8 = nullptr;
  const Family* bf16 = nullptr;
};

const InstructionSet& instruction_set();

struct Route {
  const RowKernels* rows;
  const Family* family;
  Pairing pairing;

  /// Converted bytes of one activation row's block.
  int64_t block_bytes() const { return int64_t{family->block_bytes} * pairing.terms; }
};

/// The fastest family that is exact for these types.
Route choose_route(const InstructionSet& isa, DType x, DType w, std::optional<DType> activations);

/// A family of the current instruction set, by name.
const Family& find_family(std::string_view name);

}  // namespace cubemm::cpu
