#include "core/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>
#include <utility>

#include "core/cgroup.hpp"
#include "core/thread_team.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm {

namespace {

std::atomic<int> chosen_threads{0};
std::atomic<Executor*> host_executor{nullptr};
thread_local bool is_one_of_several = false;

// GNU OpenMP's pool does not survive a fork: the child would wait for threads that it lacks.
// Registered at load time, because PyTorch may be the one that starts the pool.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

int openmp_threads() {
  if (const int chosen = chosen_threads.load(); chosen > 0) return chosen;
  static const int quota = cgroup_cpu_limit("/").value_or(kMaxThreads);
  return std::min({omp_get_max_threads(), omp_get_thread_limit(), quota, kMaxThreads});
}

void run_on_openmp(int threads, int count, const std::function<void(int)>& task) {
  // GNU OpenMP ends the threads that a smaller team leaves out, and starts them again for a larger
  // one. So we use the team that PyTorch uses only at its own size, and then all of it.
  if (threads != omp_get_max_threads() && omp_in_parallel() == 0 && !is_one_of_several) {
    return run_on_own_team(threads, count, task);
  }
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (int index = 0; index < count; ++index) task(index);
}

void check_thread_count(int count) {
  if (count >= 0 && count <= kMaxThreads) return;
  fail("the thread count is ", count, "; expected 1 to ", kMaxThreads, ", or 0 for the default");
}

/// A caller's flush-to-zero or rounding mode would make results depend on the thread.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    fegetmode(&saved_);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatEnvironment() { fesetmode(&saved_); }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  femode_t saved_{};
};

}  // namespace

void set_executor(Executor* executor) { host_executor = executor; }

void set_num_threads(int count) {
  check_thread_count(count);
  chosen_threads = count;
}

int num_threads() { return Threads().count(); }

Threads::Threads(Executor* executor, int count)
    : executor_(executor != nullptr ? executor : host_executor.load()), count_(count) {
  check_thread_count(count);
  if (count == 0)
    count_ = std::max(1, executor_ != nullptr ? executor_->concurrency() : openmp_threads());
}

int Threads::count() const { return is_one_of_several ? 1 : count_; }

void Threads::run(int workers, const std::function<void(int)>& task) const {
  if (workers == 0) return;
  if (workers == 1) {
    const DefaultFloatEnvironment environment;
    return task(0);
  }

  std::atomic_flag failed;
  std::exception_ptr error;
  const auto run_worker = [&](int worker) {
    const DefaultFloatEnvironment environment;
    const bool was = std::exchange(is_one_of_several, true);
    try {
      task(worker);
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
    is_one_of_several = was;
  };
  executor_ != nullptr ? executor_->run(workers, std::cref(run_worker))
                       : run_on_openmp(count_, workers, std::cref(run_worker));
  if (error) std::rethrow_exception(error);
}

}  // namespace cubemm
