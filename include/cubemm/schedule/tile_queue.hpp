// The two ways to hand tile indices to workers.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "cubemm/core/math.hpp"
#include "cubemm/schedule/tiles.hpp"

namespace cubemm {

/// Hands each worker its own range of tiles, then the far half of a slower worker's. CPU cores
/// share their machine, so equal ranges rarely take equal time. Every worker must come to claim.
class TileQueue {
 public:
  /// `scheduler` must outlive the queue.
  template <class Scheduler>
  TileQueue(const Scheduler& scheduler, int workers)
      : range_of_(
            [&scheduler, workers](int worker) { return scheduler.GetTileRange(worker, workers); }),
        own_(workers > 1 ? workers : 0),
        unshared_{0, scheduler.GetTileNum()} {}

  /// Claims `begin`. The tiles after it, up to `end`, will probably come next. Empty when done.
  std::optional<TileRange> claim(int worker) {
    if (own_.empty()) {
      if (unshared_.begin == unshared_.end) return std::nullopt;
      return TileRange{unshared_.begin++, unshared_.end};
    }
    do {
      const std::lock_guard lock(own_[worker].mutex);
      TileRange& own = tiles_of(worker);
      if (own.begin < own.end) return TileRange{own.begin++, own.end};
    } while (steal(worker));
    return std::nullopt;
  }

 private:
  struct alignas(128) OwnTiles {
    std::mutex mutex;
    std::optional<TileRange> tiles;
  };

  /// Call under that worker's lock. Ranges are computed on first use, so that no one thread
  /// computes them all.
  TileRange& tiles_of(int worker) {
    std::optional<TileRange>& tiles = own_[worker].tiles;
    return tiles ? *tiles : tiles.emplace(range_of_(worker));
  }

  /// Visits a few workers for each tile of an average range, so that short calls skip the full
  /// scan.
  bool steal(int thief) {
    constexpr int64_t kVisitsPerTile = 8;
    const int64_t workers = std::ssize(own_);
    const int64_t reach = std::min(workers - 1, kVisitsPerTile * ceil_div(unshared_.end, workers));
    for (int64_t step = 1; step <= reach; ++step) {
      const auto victim = static_cast<int>((thief + step) % workers);
      std::unique_lock victim_lock(own_[victim].mutex);
      TileRange& left = tiles_of(victim);
      const TileRange taken{(left.begin + left.end) / 2, left.end};
      if (taken.begin == taken.end) continue;
      left.end = taken.begin;
      victim_lock.unlock();

      const std::lock_guard lock(own_[thief].mutex);
      own_[thief].tiles = taken;
      return true;
    }
    return false;
  }

  std::function<TileRange(int)> range_of_;
  std::vector<OwnTiles> own_;
  TileRange unshared_;  // a single worker needs no OwnTiles, and so no allocation
};

/// Gives one worker every `workers`-th tile from its own index on, as an Ascend launch does.
class RoundRobin {
 public:
  constexpr RoundRobin(int64_t tiles, int64_t workers) : tiles_(tiles), workers_(workers) {}

  constexpr std::optional<TileRange> claim(int worker) {
    const int64_t tile = worker + workers_ * round_++;
    return tile < tiles_ ? std::optional(TileRange{tile, tile + 1}) : std::nullopt;
  }

 private:
  int64_t tiles_;
  int64_t workers_;
  int64_t round_ = 0;
};

}  // namespace cubemm
