#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "cubemm/core/math.hpp"
#include "cubemm/schedule/tile_range.hpp"

namespace cubemm {

/// Hands each block its own range of tiles, then the far half of a slower block's. CPU cores share
/// their machine, so equal ranges rarely take equal time. Every block must come to claim.
class TileQueue {
 public:
  /// `scheduler` must outlive the queue.
  template <class Scheduler>
  TileQueue(const Scheduler& scheduler, int blocks)
      : range_of_(
            [&scheduler, blocks](int block) { return scheduler.GetTileRange(block, blocks); }),
        lanes_(blocks > 1 ? blocks : 0),
        unshared_{0, scheduler.GetTileNum()} {}

  /// Claims `begin`. The tiles after it, up to `end`, will probably come next. Empty when done.
  std::optional<TileRange> claim(int block) {
    if (lanes_.empty()) {
      if (unshared_.begin == unshared_.end) return std::nullopt;
      return TileRange{unshared_.begin++, unshared_.end};
    }
    do {
      const std::lock_guard lock(lanes_[block].mutex);
      TileRange& own = tiles_of(block);
      if (own.begin < own.end) return TileRange{own.begin++, own.end};
    } while (steal(block));
    return std::nullopt;
  }

 private:
  struct alignas(128) Lane {
    std::mutex mutex;
    std::optional<TileRange> tiles;
  };

  /// Under the lane's lock. The first to look finds the range, so no thread finds them all.
  TileRange& tiles_of(int block) {
    std::optional<TileRange>& tiles = lanes_[block].tiles;
    return tiles ? *tiles : tiles.emplace(range_of_(block));
  }

  /// Looks at a few blocks for each tile in a share, so a short call never pays to visit them all.
  bool steal(int thief) {
    constexpr int64_t kVisitsPerTile = 8;
    const int64_t blocks = std::ssize(lanes_);
    const int64_t reach = std::min(blocks - 1, kVisitsPerTile * ceil_div(unshared_.end, blocks));
    for (int64_t step = 1; step <= reach; ++step) {
      const auto victim = static_cast<int>((thief + step) % blocks);
      std::unique_lock victim_lock(lanes_[victim].mutex);
      TileRange& left = tiles_of(victim);
      const TileRange taken{(left.begin + left.end) / 2, left.end};
      if (taken.begin == taken.end) continue;
      left.end = taken.begin;
      victim_lock.unlock();

      const std::lock_guard lock(lanes_[thief].mutex);
      lanes_[thief].tiles = taken;
      return true;
    }
    return false;
  }

  std::function<TileRange(int)> range_of_;
  std::vector<Lane> lanes_;
  TileRange unshared_;  // a single block needs no lane, and so no allocation
};

}  // namespace cubemm
