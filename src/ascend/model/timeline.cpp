#include "ascend/model/timeline.hpp"

#include <algorithm>
#include <unordered_map>

namespace cubemm::cube {

namespace {

/// Plays the cores' transfers in step through a first-in, first-out L2 that starts empty.
double l2_miss_share(const Recording& recording) {
  size_t steps = 0;
  for (const CoreLog& log : recording.logs) steps = std::max(steps, log.transfers.size());
  std::unordered_map<uint64_t, double> missed_on_entry;
  double moved = 0;
  double missed = 0;
  for (size_t step = 0; step < steps; ++step) {
    for (const CoreLog& log : recording.logs) {
      if (step >= log.transfers.size()) continue;
      const Transfer& transfer = log.transfers[step];
      moved += static_cast<double>(transfer.bytes);
      const auto [entry, is_new] = missed_on_entry.try_emplace(transfer.key, missed);
      if (!is_new && missed - entry->second < recording.chip.l2_bytes) continue;
      entry->second = missed;
      missed += static_cast<double>(transfer.bytes);
    }
  }
  return moved > 0 ? missed / moved : 0;
}

struct Interval {
  double start = 0;
  double end = 0;
};

/// The pipes of one core, in cycles.
struct Pipes {
  using PerPipe = std::array<double, kPipes.size()>;

  /// Runs an op of `cycles`, whose data arrive `latency` after the pipe has moved on.
  Interval run(const Op& op, double cycles, double latency) {
    const size_t pipe = index_of(op.pipe);
    Interval span{free[pipe], free[pipe] + cycles};
    if (op.unit_flag != 0) {
      // It trails its counterpart fractal by fractal: it neither starts nor ends sooner.
      const Interval ahead = by_unit[index_of(op.pipe == Pipe::kM ? Pipe::kFix : Pipe::kM)];
      span.start = std::max(span.start, ahead.start);
      span.end = std::max(span.start + cycles, ahead.end);
      by_unit[pipe] = span;
    }
    busy[pipe] += cycles;
    free[pipe] = span.end;
    done[pipe] = std::max(done[pipe], span.end + latency);
    return span;
  }

  Interval stall(size_t pipe, double until) {
    const Interval span{free[pipe], std::max(free[pipe], until)};
    free[pipe] = span.end;
    done[pipe] = std::max(done[pipe], span.end);
    return span;
  }

  PerPipe free{};  // when the next op may start
  PerPipe done{};  // when all earlier ones have taken effect
  PerPipe busy{};
  std::array<Interval, kPipes.size()> by_unit{};
};

}  // namespace

CoreTime replay(const Recording& recording, const CoreLog& log, const SpanVisitor& visit) {
  Pipes pipes;
  std::array<double, kFlagCount> set_at{};
  for (const Op& op : log.ops) {
    const size_t pipe = index_of(op.pipe);
    Interval span;
    if (op.kind == OpKind::kSetFlag) {
      set_at[op.flag] = pipes.done[pipe];
    } else if (op.kind == OpKind::kWaitFlag) {
      span = pipes.stall(pipe, set_at[op.flag]);
    } else if (op.kind == OpKind::kBarrier) {
      span = pipes.stall(pipe, pipes.done[pipe]);
    } else if (op.kind == OpKind::kBarrierAll) {
      const double until = std::ranges::max(pipes.done);
      for (const Pipe each : kPipes) pipes.stall(index_of(each), until);
    } else {
      // L0C is free once it has been read, so only the way in pays the latency.
      span =
          pipes.run(op, op.cycles + static_cast<double>(op.gm_bytes) / recording.gm_bytes_per_cycle,
                    op.kind == OpKind::kCopyIn ? recording.chip.memory_latency_cycles : 0);
    }
    if (visit && span.end > span.start) visit(op, span.start, span.end);
  }
  const double clock_hz = recording.chip.clock_hz;
  CoreTime time{std::ranges::max(pipes.done) / clock_hz};
  std::ranges::transform(pipes.busy, time.busy_seconds.begin(),
                         [&](double cycles) { return cycles / clock_hz; });
  return time;
}

Estimate estimate(Recording& recording) {
  Estimate result;
  result.l2_miss_share = l2_miss_share(recording);
  const int64_t busy_cores = std::ranges::count_if(
      recording.logs, [](const CoreLog& log) { return !log.transfers.empty(); });
  recording.gm_bytes_per_cycle =
      recording.chip.gm_bytes_per_cycle(busy_cores, result.l2_miss_share);
  for (const CoreLog& log : recording.logs) result.cores.push_back(replay(recording, log));
  result.seconds = recording.chip.launch_seconds + result.slowest_core().seconds;
  return result;
}

const CoreTime& Estimate::slowest_core() const {
  return *std::ranges::max_element(cores, {}, &CoreTime::seconds);
}

Pipe Estimate::bottleneck() const {
  const auto& busy = slowest_core().busy_seconds;
  return kPipes[std::ranges::max_element(busy) - busy.begin()];
}

}  // namespace cubemm::cube
