// The kernel table: the kernels that each instruction set has, and which set is in use.
#pragma once

#include <array>
#include <string_view>

#include "cpu/kernel_table.hpp"

namespace cubemm::cpu {

struct InstructionSet {
  std::string_view name;
  bool (*is_supported)();
  const RowRoutines* routines;
  /// Of those that take a pair of types, the last is the fastest. Spare places are null.
  std::array<const Kernel*, 5> kernels;
};

/// The best set that this CPU runs, up to the one named `cap`. Errors call that name `source`.
const InstructionSet& best_instruction_set(std::string_view cap, std::string_view source);

/// The one that CUBEMM_MAX_ISA and set_max_isa leave.
const InstructionSet& default_instruction_set();

/// One of its kernels, by name.
const Kernel& find_kernel(std::string_view name);

}  // namespace cubemm::cpu
