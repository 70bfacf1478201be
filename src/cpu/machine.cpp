#include "cpu/machine.hpp"

#include "core/cache_size.hpp"

namespace cubemm::cpu {

namespace {

CacheSizes with_defaults(CacheSizes given) {
  static const CacheSizes found{cache_bytes_per_core(1), cache_bytes_per_core(2)};
  return {given.l1 != 0 ? given.l1 : found.l1, given.l2 != 0 ? given.l2 : found.l2};
}

}  // namespace

Machine::Machine(const Context& context)
    : threads(context.executor, context.threads),
      isa(context.max_isa.empty() ? &default_instruction_set()
                                  : &best_instruction_set(context.max_isa, "max_isa")),
      budget(with_defaults(context.caches)),
      memory(context.memory) {}

}  // namespace cubemm::cpu
