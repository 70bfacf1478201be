#include "cubemm/ascend/components/cube_launch.hpp"

#include "ascend/model/core_state.hpp"
#include "ascend/model/timeline.hpp"
#include "cubemm/ascend/components/block_context.hpp"

namespace cubemm::cube {

namespace {

constexpr int64_t kVectorCoresPerBlock = 2;

void finish(Core::State& state) {
  state.datapath->checker.finish();
  if (state.layout_transform == kNever) return;
  add_finding(
      state.log.findings,
      {Fault::kLeftoverSet, "MM layout transform", state.log.describe(state.layout_transform),
       std::nullopt, "the kernel ends with it on, and the next one would inherit it"});
}

}  // namespace

Report launch(const Chip& chip, int64_t blocks, const std::vector<GmBuffer>& buffers,
              const std::function<void()>& kernel, const LaunchOptions& options) {
  check(chip);
  if (blocks < 1 || blocks > chip.cores) {
    fail("the launch has ", blocks, " blocks; expected 1 to ", chip.cores, ", the chip's cores");
  }
  const auto recording = std::make_shared<Recording>(Recording{chip, std::vector<CoreLog>(blocks)});
  std::mutex global_memory;
  for_each_block(blocks, [&](int64_t block) {
    CoreLog& log = recording->logs[block];
    log.core = block;
    Core::State state{
        chip, log, global_memory,
        options.estimate_only ? nullptr : std::make_unique<Datapath>(chip, buffers, log)};
    Core core(state);
    run_in_context({.index = block, .count = blocks, .core = &core}, kernel);
    if (state.datapath) finish(state);
    for (int64_t sub = 0; options.with_vector_cores && sub < kVectorCoresPerBlock; ++sub) {
      run_in_context({block * kVectorCoresPerBlock + sub, blocks, /*is_vector_core=*/true}, kernel);
    }
  });

  Report report{{}, estimate(*recording), std::vector<Traffic>(buffers.size()), recording};
  if (options.estimate_only) return report;
  for (const CoreLog& log : recording->logs) {
    for (const Finding& finding : log.findings) add_finding(report.findings, finding);
    for (size_t buffer = 0; buffer < buffers.size(); ++buffer) {
      report.traffic[buffer].read += log.traffic[buffer].read;
      report.traffic[buffer].stored += log.traffic[buffer].stored;
      report.traffic[buffer].added += log.traffic[buffer].added;
    }
  }
  check_global_memory(buffers, recording->logs, report.findings);
  return report;
}

Core& current_core() {
  const BlockContext& context = block_context();
  if (context.core != nullptr) return *context.core;
  fail("the kernel runs on ", context.is_vector_core ? "a vector core" : "the CPU engine",
       "; expected a cube core of cube::launch");
}

}  // namespace cubemm::cube
