// What a launch on the cube engine found, and how long it might take on the chip.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cubemm/tile/engine.hpp"

namespace cubemm::cube {

inline constexpr std::array kPipes{Pipe::kMte2, Pipe::kMte1, Pipe::kM, Pipe::kFix};

/// "MTE2", "MTE1", "M" or "FIX".
std::string_view name_of(Pipe pipe);

enum class Fault : uint8_t {
  kRace,
  kWaitWithoutSet,
  kDoubleSet,
  kLeftoverSet,
  kOverflow,
  kMisaligned,
  kUnwrittenRead,
  kOutOfRange,
  kSharedOutput,
};

std::string_view name_of(Fault fault);

struct Operation {
  std::string name;  // such as "load on MTE1"
  int64_t core = 0;
  std::string file;
  int64_t line = 0;
};

struct Finding {
  Fault fault = Fault::kRace;
  std::string buffer;  // or the flag, such as "MTE1_MTE2 0"
  Operation operation;
  /// The operation that it clashes with, if the fault takes two.
  std::optional<Operation> other;
  std::string detail;
  /// Repeats at the same lines, on any core, are counted and not listed.
  int64_t count = 1;
};

std::ostream& operator<<(std::ostream& out, const Finding& finding);

struct CoreTime {
  double seconds = 0;
  std::array<double, kPipes.size()> busy_seconds{};
};

/// From the pipes' rates and the order that the flags impose. Nothing here has run on an NPU.
struct Estimate {
  /// The slowest core, and the launch.
  double seconds = 0;
  std::vector<CoreTime> cores;
  /// Of the bytes to and from global memory, the share that L2 does not serve.
  double l2_miss_share = 0;

  const CoreTime& slowest_core() const;
  /// The busiest pipe of the slowest core.
  Pipe bottleneck() const;
};

/// The bytes that all cores moved from and to one buffer in global memory.
struct Traffic {
  int64_t read = 0;
  int64_t stored = 0;
  int64_t added = 0;
};

struct Recording;

struct Report {
  std::vector<Finding> findings;
  Estimate estimate;
  /// One for each buffer of the launch.
  std::vector<Traffic> traffic;
  std::shared_ptr<const Recording> recording;

  bool ok() const { return findings.empty(); }
};

/// The findings, one a paragraph, and then the estimate.
std::ostream& operator<<(std::ostream& out, const Report& report);

/// Chrome trace JSON, which Perfetto opens: a process for each core and a thread for each pipe.
void write_trace(std::ostream& out, const Report& report);

}  // namespace cubemm::cube
