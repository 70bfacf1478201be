// The kernels that each instruction set has, and which set is in use.
#pragma once

#include <string_view>

#include "cpu/kernel_table.hpp"

namespace cubemm::cpu {

struct InstructionSet {
  std::string_view name;
  bool (*is_supported)();
  const RowKernels* rows;
  const Kernel* fp32;
  const Kernel* dense_int8;
  const Kernel* int8 = nullptr;  // scales each block
  const Kernel* int8_in_pairs =
      nullptr;  // the same in 16 bits, for weights that `int8` cannot take
  const Kernel* bf16 = nullptr;
};

const InstructionSet& instruction_set();

/// A kernel of the current instruction set, by name.
const Kernel& find_kernel(std::string_view name);

}  // namespace cubemm::cpu
