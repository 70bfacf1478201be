#pragma once

#include <algorithm>
#include <atomic>

#include "cubemm/core/executor.hpp"
#include "cubemm/core/math.hpp"

namespace cubemm {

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
  const int64_t batch =
      std::min(ceil_div(kElementsPerBatch, elements_per_row), ceil_div(count, workers));
  std::atomic<int64_t> next = 0;
  run_workers(static_cast<int>(workers), [&](int /*worker*/) {
    for (int64_t first = next.fetch_add(batch); first < count; first = next.fetch_add(batch)) {
      for (int64_t i = first; i < std::min(first + batch, count); ++i) body(i / rows, i % rows);
    }
  });
}

}  // namespace cubemm
