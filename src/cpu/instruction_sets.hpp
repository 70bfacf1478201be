// The kernels that each instruction set has, and which set is in use.
#pragma once

#include <string_view>

#include "cpu/kernels.hpp"

namespace cubemm::cpu {

struct InstructionSet {
  std::string_view name;
  bool (*is_supported)();
  const RowKernels* rows;
  const Family* fp32;
  const Family* dense_int8;
  const Family* int8 = nullptr;  // scales each block
  const Family* int8_in_pairs =
      nullptr;  // the same in 16 bits, for weights that `int8` cannot take
  const Family* bf16 = nullptr;
};

const InstructionSet& instruction_set();

/// A family of the current instruction set, by name.
const Family& find_family(std::string_view name);

}  // namespace cubemm::cpu
