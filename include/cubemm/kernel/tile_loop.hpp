// The tile loop: what one core does in any product, on either engine.
#pragma once

#include <optional>

#include "cubemm/schedule/tiles.hpp"

namespace cubemm {

/// Takes tile indices from `queue` until it has none left for this worker, and asks `scheduler`
/// where each lies. Calls `begin_problem(problem)` whenever the problem changes, and then
/// `run_tile(place, next)`. `next` is the tile that will probably follow, to prefetch for.
template <class Scheduler, class Queue, class BeginProblem, class RunTile>
constexpr void run_tiles(const Scheduler& scheduler, Queue& queue, int worker,
                         const BeginProblem& begin_problem, const RunTile& run_tile) {
  int64_t problem = -1;
  while (const std::optional<TileRange> claimed = queue.claim(worker)) {
    const TilePlace place = scheduler.locate(claimed->begin);
    if (place.problem != problem) begin_problem(place.problem);
    problem = place.problem;
    const int64_t next = claimed->begin + 1;
    run_tile(place, next < claimed->end ? std::optional(scheduler.locate(next)) : std::nullopt);
  }
}

}  // namespace cubemm
