#pragma once

#include <cstdint>
#include <memory_resource>
#include <string_view>

#include "cubemm/core/executor.hpp"

namespace cubemm {

/// In bytes, for one core. They change speed, and never results.
struct CacheSizes {
  int64_t l1 = 0;  // for data
  int64_t l2 = 0;
};

/// What a call may use. Every operation takes one as its last argument, so the parts of a program
/// need share no settings. A field that is left as it is follows the process-wide default.
struct Context {
  /// By default that of `set_executor`, or OpenMP.
  Executor* executor = nullptr;
  /// By default the executor's concurrency, or for OpenMP `num_threads()`.
  int threads = 0;
  /// The best instruction set to use. By default that of `cpu::set_max_isa`.
  std::string_view max_isa{};
  /// By default this machine's.
  CacheSizes caches{};
  /// Gives the call's workspace and takes it back, on several threads at once. By default the
  /// library keeps such memory from one call to the next.
  std::pmr::memory_resource* memory = nullptr;
};

}  // namespace cubemm
