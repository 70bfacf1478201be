#pragma once

#include <algorithm>
#include <atomic>

#include "cubemm/core/executor.hpp"
#include "cubemm/core/math.hpp"

namespace cubemm {

/// Calls `body(worker, index)` for each index below `count`, on whichever worker is free.
template <class Body>
void for_each_task(int64_t count, int64_t most_workers, const Body& body) {
  std::atomic<int64_t> next = 0;
  run_workers(static_cast<int>(std::min(count, most_workers)), [&](int worker) {
    for (int64_t index = next++; index < count; index = next++) body(worker, index);
  });
}

/// Calls `body(group, row)` for every row of every group, on as many threads as the work is worth.
template <class Body>
void for_each_row(int64_t groups, int64_t rows, int64_t elements_per_row, const Body& body) {
  constexpr int64_t kElementsPerThread = int64_t{1} << 15;
  // Large enough that two threads rarely fault on the same huge page.
  constexpr int64_t kElementsPerBatch = int64_t{1} << 23;
  const int64_t count = groups * rows;
  if (count == 0 || elements_per_row == 0) return;
  const int64_t workers = std::clamp<int64_t>(count * elements_per_row / kElementsPerThread, 1,
                                              std::min<int64_t>(num_threads(), count));
  const int64_t batches = round_up(ceil_div(count * elements_per_row, kElementsPerBatch), workers);
  const int64_t batch = ceil_div(count, batches);
  for_each_task(ceil_div(count, batch), workers, [&](int /*worker*/, int64_t index) {
    for (int64_t i = index * batch; i < std::min((index + 1) * batch, count); ++i) {
      body(i / rows, i % rows);
    }
  });
}

}  // namespace cubemm
