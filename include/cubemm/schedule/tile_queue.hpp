#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cubemm/schedule/grouped_scheduler.hpp"

namespace cubemm {

/// Hands each block its own range of tiles, then the far half of a slower block's. CPU cores share
/// their machine, so equal ranges rarely take equal time.
class TileQueue {
 public:
  template <class Scheduler>
  TileQueue(const Scheduler& scheduler, int blocks) : lanes_(blocks > 1 ? blocks : 0) {
    if (blocks == 1) {
      unshared_ = {0, scheduler.GetTileNum()};
      return;
    }
    for (int block = 0; block < blocks; ++block) {
      lanes_[block].tiles = scheduler.GetTileRange(block, blocks);
    }
  }

  /// Claims `begin`. The tiles after it, up to `end`, will probably come next. Empty when done.
  std::optional<TileRange> claim(int block) {
    if (lanes_.empty()) {
      if (unshared_.begin == unshared_.end) return std::nullopt;
      return TileRange{unshared_.begin++, unshared_.end};
    }
    Lane& own = lanes_[block];
    do {
      const std::lock_guard lock(own.mutex);
      if (own.tiles.begin < own.tiles.end) return TileRange{own.tiles.begin++, own.tiles.end};
    } while (steal(block));
    return std::nullopt;
  }

 private:
  struct alignas(128) Lane {
    std::mutex mutex;
    TileRange tiles;
  };

  bool steal(int thief) {
    for (size_t step = 1; step < lanes_.size(); ++step) {
      Lane& victim = lanes_[(thief + step) % lanes_.size()];
      std::unique_lock victim_lock(victim.mutex);
      const TileRange taken{(victim.tiles.begin + victim.tiles.end) / 2, victim.tiles.end};
      if (taken.begin == taken.end) continue;
      victim.tiles.end = taken.begin;
      victim_lock.unlock();

      const std::lock_guard lock(lanes_[thief].mutex);
      lanes_[thief].tiles = taken;
      return true;
    }
    return false;
  }

  std::vector<Lane> lanes_;
  TileRange unshared_;  // a single block needs no lane, and so no allocation
};

}  // namespace cubemm
