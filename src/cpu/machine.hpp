#pragma once

#include "core/threads.hpp"
#include "cpu/instruction_sets.hpp"
#include "cpu/tuning.hpp"

namespace cubemm::cpu {

/// A Context with every default filled in: all that planning and running need besides operands.
struct Machine {
  explicit Machine(const Context& context = {});

  Machine on_one_thread() const {
    Machine alone = *this;
    alone.threads = Threads(nullptr, 1);
    return alone;
  }
  const RowRoutines& routines() const { return *isa->routines; }

  Threads threads;
  const InstructionSet* isa;
  CacheBudget budget;
  std::pmr::memory_resource* memory;
};

}  // namespace cubemm::cpu
