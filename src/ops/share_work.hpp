// Shares work other than a product between threads, through the same scheduler and tile loop.
#pragma once

#include <algorithm>

#include "core/threads.hpp"
#include "cpu/tuning.hpp"
#include "cubemm/kernel/tile_loop.hpp"
#include "cubemm/schedule/basic_scheduler.hpp"
#include "cubemm/schedule/tile_queue.hpp"

namespace cubemm {

/// Cuts `extent` rows or columns into tiles of `length`, and calls `body(worker, span)` for each.
template <class Body>
void for_each_span(const Threads& threads, int64_t most_workers, int64_t extent, int64_t length,
                   const Body& body) {
  const auto scheduler = row_by_row({extent, 1, 0, 1}, length, 1);
  const auto workers = static_cast<int>(std::min(scheduler.GetTileNum(), most_workers));
  TileQueue queue(scheduler, workers);
  const auto work = [&](int worker) {
    run_tiles(
        scheduler, queue, worker, [](int64_t /*problem*/) {},
        [&](TilePlace place, std::optional<TilePlace> /*next*/) {
          body(worker, Span{place.region.row, place.region.rows});
        });
  };
  threads.run(workers, std::cref(work));
}

/// Calls `body(group, row)` for every row of every group, on as many threads as the work is worth.
template <class Body>
void for_each_row(const Threads& threads, int64_t groups, int64_t rows, int64_t elements_per_row,
                  const Body& body) {
  const int64_t count = groups * rows;
  const int64_t elements = count * elements_per_row;
  if (elements == 0) return;
  const int64_t workers =
      std::clamp<int64_t>(elements / cpu::sharing::kElementsPerThread, 1, threads.count());
  const int64_t tiles = round_up(ceil_div(elements, cpu::sharing::kElementsPerTile), workers);
  for_each_span(threads, workers, count, ceil_div(count, tiles), [&](int /*worker*/, Span span) {
    for (int64_t i = span.first; i < span.end(); ++i) body(i / rows, i % rows);
  });
}

}  // namespace cubemm
