#pragma once

#include "cubemm/core/executor.hpp"

namespace cubemm {

/// The threads of one call: a host's executor, or OpenMP's.
class Threads {
 public:
  /// Null and 0 stand for what set_executor and set_num_threads have chosen.
  explicit Threads(Executor* executor = nullptr, int count = 0);

  /// 1 on a thread that is already one of several workers, so that work is shared only once.
  int count() const;

  /// Runs `task(0)` to `task(workers - 1)` in the default floating-point environment, and rethrows
  /// the first exception.
  void run(int workers, const std::function<void(int)>& task) const;

 private:
  Executor* executor_;
  int count_;
};

}  // namespace cubemm
