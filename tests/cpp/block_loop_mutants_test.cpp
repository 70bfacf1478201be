// The checker must notice when the block loop loses any of its flags.
#include <gtest/gtest.h>

#include <map>

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/exact_operands.hpp"
#include "cubemm/ascend/model/engine.hpp"
#include "cubemm/block/block_loop.hpp"

namespace cubemm::cube {
namespace {

constexpr DType kHalf = DType::kFloat16;

/// The `nth` set, or the `nth` wait, of one flag.
struct FlagCall {
  Pipe from;
  Pipe to;
  int id;
  bool is_wait;
  int nth;

  auto operator<=>(const FlagCall&) const = default;
};
using CallFilter = std::function<bool(const FlagCall&)>;

struct MutantEngine : CubeEngine {
  void set_flag(Event event) {
    if (!is_dropped(event, false)) CubeEngine::set_flag(event);
  }
  void wait_flag(Event event) {
    if (!is_dropped(event, true)) CubeEngine::wait_flag(event);
  }
  bool is_dropped(Event event, bool is_wait) {
    FlagCall call{event.from, event.to, event.id, is_wait, 0};
    call.nth = counts[call]++;
    return drops(call);
  }

  CallFilter drops;
  std::map<FlagCall, int> counts{};
};

/// Six tiles of several K windows each, on one core.
class Mutants {
 public:
  Mutants(DType type, FullLoad full_load, uint8_t l1_stages, uint8_t l0c_stages)
      : problem_{.m = 32, .n = 96, .k = 256, .a = type, .bias = DType::kFloat32},
        params_{{.mL1 = 16,
                 .nL1 = 32,
                 .kL1 = 128,
                 .baseM = 16,
                 .baseN = 32,
                 .baseK = 64,
                 .l1BufferNum = l1_stages,
                 .l0cDB = l0c_stages},
                {128, 64, 128},
                full_load},
        operands_(problem_) {
    EXPECT_TRUE(without([&](const FlagCall& call) {
                  calls.push_back(call);
                  return false;
                }).ok());
  }

  Report without(const CallFilter& drops) {
    Report report = launch(chip_named("950"), 1, operands_.buffers(), [&] {
      MutantEngine engine{{current_core(), problem_.types()}, drops};
      is_mx(problem_.a) ? run_tiles<SeparateRings>(engine) : run_tiles<SharedRing>(engine);
    });
    EXPECT_EQ(operands_.mismatches(), 0) << "the results alone never show a missing flag";
    return report;
  }

  bool races_without(const CallFilter& drops) {
    const std::vector<Finding> findings = without(drops).findings;
    return !findings.empty() &&
           std::ranges::all_of(findings, [](const Finding& f) { return f.fault == Fault::kRace; });
  }

  std::vector<FlagCall> calls;

 private:
  template <template <class> class Staging>
  void run_tiles(MutantEngine& engine) {
    BlockLoop<MutantEngine, Staging<MutantEngine>> block(engine);
    block.configure(tiling_of(params_.block_params(problem_), params_.full_load, problem_.k));
    const TensorProduct whole = ProblemTensors(problem_, params_, operands_.addresses())[0];
    for (int64_t tile = 0; tile < 6; ++tile)
      block(whole.slice(tile / 3 * 16, tile % 3 * 32, 16, 32));
  }

  MatmulProblem problem_;
  KernelParams params_;
  ExactOperands operands_;
};

std::vector<Mutants> every_block() {
  return {{kHalf, FullLoad::kNone, 1, 1},
          {kHalf, FullLoad::kNone, 4, 2},
          {kHalf, FullLoad::kA, 2, 1},
          {kHalf, FullLoad::kB, 2, 2},
          {DType::kE4M3, FullLoad::kNone, 2, 2}};
}

TEST(BlockLoopMutants, EachMissingSetOrWaitIsCaught) {
  for (Mutants& block : every_block()) {
    ASSERT_GT(block.calls.size(), 150);
    for (const FlagCall& dropped : block.calls) {
      ASSERT_FALSE(block.without([&](const FlagCall& call) { return call == dropped; }).ok());
    }
  }
}

// Without both halves of an event the flags still balance, so only the vector clocks can tell.
TEST(BlockLoopMutants, EachMissingHandOverIsARace) {
  for (const uint8_t stages : {1, 2, 4}) {
    Mutants block(kHalf, FullLoad::kNone, stages, stages > 1 ? 2 : 1);
    for (const FlagCall& set : block.calls) {
      if (set.is_wait) continue;
      // The constructor's sets and the destructor's waits order nothing.
      FlagCall next = set;
      ++next.nth;
      const bool frees_a_slot = set.from > set.to;
      const bool is_needed =
          !frees_a_slot || (set.nth > 0 && std::ranges::count(block.calls, next) > 0);
      EXPECT_EQ(block.races_without([&](FlagCall call) {
        call.is_wait = false;
        return call == set;
      }),
                is_needed);
    }
  }
}

TEST(BlockLoopMutants, EachMissingKindOfEventIsARace) {
  for (Mutants& block : every_block()) {
    for (const FlagCall& kind : block.calls) {
      if (kind.is_wait || kind.nth > 0) continue;
      EXPECT_TRUE(block.races_without(
          [&](const FlagCall& call) { return call.from == kind.from && call.to == kind.to; }));
    }
  }
  EXPECT_TRUE(Mutants(kHalf, FullLoad::kA, 2, 1).races_without([](const FlagCall& call) {
    return call.id == kMaxL1Stages;
  }));
}

TEST(BlockLoopMutants, TheBasicBlockStartsWithTheDocumentedFlags) {
  const std::vector<FlagCall> calls = Mutants(kHalf, FullLoad::kNone, 2, 1).calls;
  const auto set = [](Pipe from, Pipe to, int id) { return FlagCall{from, to, id, false, 0}; };
  std::vector<FlagCall> expected;
  for (const int id : {0, 1, 2, 3}) expected.push_back(set(Pipe::kMte1, Pipe::kMte2, id));
  for (const int id : {6, 7}) expected.push_back(set(Pipe::kM, Pipe::kMte1, id));
  for (const int id : {0, 1}) expected.push_back(set(Pipe::kFix, Pipe::kM, id));
  EXPECT_EQ(std::vector(calls.begin(), calls.begin() + 8), expected);
}

}  // namespace
}  // namespace cubemm::cube
