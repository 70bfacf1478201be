#include "core/thread_team.hpp"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

namespace cubemm {

namespace {

/// Returns the first value other than `old`. A layer's calls follow each other closely and waking
/// from sleep is slow, so this polls for a while. It yields, since OpenMP may want the core.
template <class T>
T wait_for_change(const std::atomic<T>& value, T old) {
  constexpr std::chrono::microseconds kPollingTime(500);
  const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
  for (;;) {
    if (const T now = value.load(); now != old) return now;
    std::chrono::steady_clock::now() < deadline ? std::this_thread::yield() : value.wait(old);
  }
}

/// OMP_PROC_BIND pins the caller to one place, which a new thread would inherit.
void allow_every_openmp_place() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &allowed);
  }
  if (CPU_COUNT(&allowed) > 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

class alignas(64) Helper {
 public:
  explicit Helper(int index) : index_(index), thread_([this] { serve(); }) {}
  ~Helper() {
    set(State::kStopping);
    thread_.join();
  }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  void offer(const std::function<void(int)>& work) {
    work_ = &work;
    set(State::kOffered);
  }

  /// Returns once the work is done. If the helper has yet to start it, the caller does it instead.
  void finish() {
    if (claim(State::kIdle)) return (*work_)(index_);
    wait_for_change(state_, State::kRunning);
  }

 private:
  // NOLINTNEXTLINE(performance-enum-size): the kernel can only sleep on 32 bits
  enum class State : int { kIdle, kOffered, kRunning, kStopping };

  void set(State state) {
    state_ = state;
    state_.notify_all();
  }

  bool claim(State next) {
    State offered = State::kOffered;
    return state_.compare_exchange_strong(offered, next);
  }

  void serve() {
    allow_every_openmp_place();
    while (wait_for_change(state_, State::kIdle) != State::kStopping) {
      if (!claim(State::kRunning)) continue;
      (*work_)(index_);
      set(State::kIdle);
    }
  }

  int index_;
  std::atomic<State> state_ = State::kIdle;
  const std::function<void(int)>* work_ = nullptr;
  std::thread thread_;
};

thread_local std::unique_ptr<std::deque<Helper>> team;

// The child of a fork has none of the threads, so it must neither use nor join them.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { [[maybe_unused]] const auto* lost = team.release(); });

}  // namespace

void run_on_own_team(int threads, int count, const std::function<void(int)>& task) {
  if (!team) team = std::make_unique<std::deque<Helper>>();
  std::deque<Helper>& helpers = *team;
  const int members = std::min(threads, count);
  while (std::ssize(helpers) < members - 1) helpers.emplace_back(std::ssize(helpers) + 1);

  const std::function<void(int)> work = [&](int member) {
    for (int index = member; index < count; index += members) task(index);
  };
  for (int member = 1; member < members; ++member) helpers[member - 1].offer(work);
  work(0);
  for (int member = 1; member < members; ++member) helpers[member - 1].finish();
}

}  // namespace cubemm
