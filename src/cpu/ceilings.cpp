#include "cubemm/cpu/ceilings.hpp"

#include <atomic>
#include <chrono>

#include "cpu/machine.hpp"

namespace cubemm::cpu {

namespace {

/// `work(worker, workers)` returns how much it did. Adding up each thread's own rate keeps a slow
/// core from hiding the others', just as stealing tiles does.
template <class Work>
double rate_of(Work work) {
  const Threads threads;
  const int workers = threads.count();
  std::atomic<double> rate = 0;
  threads.run(workers, [&](int worker) {
    const auto start = std::chrono::steady_clock::now();
    const double amount = work(worker, workers);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    rate += amount / elapsed.count();
  });
  return rate;
}

}  // namespace

double measure_peak(std::string_view kernel) {
  const auto spin = find_kernel(kernel).spin;
  return rate_of([&](int /*worker*/, int /*workers*/) { return spin(); });
}

double measure_bandwidth(std::span<const uint8_t> memory) {
  const RowRoutines& routines = Machine().routines();
  return rate_of([&](int worker, int workers) {
    const int64_t share = std::ssize(memory) / workers;
    routines.read_memory(memory.data() + worker * share, share);
    return static_cast<double>(share);
  });
}

}  // namespace cubemm::cpu
