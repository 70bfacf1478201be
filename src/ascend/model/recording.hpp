// What a core notes of its instructions, for the checks and the timeline that follow the run.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cubemm/ascend/model/core.hpp"
#include "cubemm/ascend/model/report.hpp"

namespace cubemm::cube {

enum class OpKind : uint8_t {
  kCopyIn,
  kClear,
  kLoad,
  kMmad,
  kCopyOut,
  kSetFlag,
  kWaitFlag,
  kBarrier,
  kBarrierAll,
  kLayoutTransform,
};

/// An op's place in its core's log.
using Tick = uint32_t;
/// For each pipe, the tick up to which its ops are known to have finished.
using Clock = std::array<Tick, kPipes.size()>;

/// Logs open with two placeholders, so that these ticks mean no op.
inline constexpr Tick kNever = 0;
inline constexpr Tick kBeforeLaunch = 1;

constexpr size_t index_of(Pipe pipe) { return static_cast<size_t>(pipe); }

inline constexpr size_t kFlagCount = kPipes.size() * kPipes.size() * kEventIds;

constexpr uint8_t flag_of(Event event) {
  return (index_of(event.from) * kPipes.size() + index_of(event.to)) * kEventIds + event.id;
}

/// Such as "MTE1_MTE2 0".
std::string flag_name(size_t flag);

struct Op {
  OpKind kind = OpKind::kBarrierAll;
  Pipe pipe = Pipe::kMte2;
  Site site{};
  float cycles = 0;  // but for a move to or from global memory, whose rate is not yet known
  uint8_t flag = 0;
  uint8_t unit_flag = 0;
  bool is_small = false;
  Memory target = Memory::kL1;  // of a load
  int64_t gm_bytes = 0;
};

/// Such as "load L0A".
std::string name_of(const Op& op);

/// A move to or from global memory, as L2 sees it.
struct Transfer {
  uint64_t key;  // equal for moves that start at the same element
  int64_t bytes;
};

enum class Use : uint8_t { kRead, kStore, kAdd };

/// An access to a writable buffer in global memory.
struct GmAccess {
  size_t buffer;
  Matrix matrix;
  Use use;
  Tick tick;
  Clock known;
};

struct CoreLog {
  int64_t core = 0;
  std::vector<Op> ops = std::vector<Op>(kBeforeLaunch + 1);
  std::vector<Transfer> transfers;
  std::vector<GmAccess> accesses;
  std::vector<Traffic> traffic;
  std::vector<Finding> findings;

  Operation describe(Tick tick) const;
};

/// Appends a finding, or counts it as a repeat.
void add_finding(std::vector<Finding>& findings, Finding finding);

struct Recording {
  Chip chip;
  std::vector<CoreLog> logs;
  double gm_bytes_per_cycle = 1;
};

}  // namespace cubemm::cube
