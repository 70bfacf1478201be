// The seam between the library and its threads.
#pragma once

#include <functional>

namespace cubemm {

/// A host with its own thread pool implements this, and passes it in a Context or to
/// `set_executor`.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual int concurrency() const = 0;

  /// Calls `task(0)` to `task(count - 1)` once each and returns when all have. Tasks never wait
  /// for each other and never throw, so any number of threads may run them in any order.
  virtual void run(int count, const std::function<void(int)>& task) = 0;
};

/// Replaces OpenMP for later calls; null restores it. The executor must outlive those calls.
void set_executor(Executor* executor);

inline constexpr int kMaxThreads = 1024;

/// Sets the thread count. 0 restores the default: OpenMP's own, within the cgroup's quota.
void set_num_threads(int count);
int num_threads();

}  // namespace cubemm
