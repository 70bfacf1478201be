#include <map>
#include <string>
#include <tuple>

#include "cubemm/ascend/components/block_params.hpp"
#include "cubemm/block/block_loop.hpp"
#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

/// Writes down each move as a letter and its slot, and checks that sets and waits alternate.
struct RecordingEngine {
  using StagedA = Window;
  using StagedB = Window;
  using StagedScales = Window;
  using StagedBias = Window;
  using Fed = Window;
  using Accumulator = Window;

  ~RecordingEngine() {
    for (const auto& [event, is_set] : flags) EXPECT_FALSE(is_set);
  }

  void set_flag(Event e) { EXPECT_FALSE(std::exchange(flags[{e.from, e.to, e.id}], true)); }
  void wait_flag(Event e) { EXPECT_TRUE(std::exchange(flags[{e.from, e.to, e.id}], false)); }
  Window stage_a(int slot, const Product&, Window window) { return note('A', slot, window); }
  Span columns_from(const Product& tile, int64_t first) const {
    return {first, std::min(nc, tile.n() - first)};
  }
  Window stage_b(int slot, const Product&, Span, Window window) { return note('B', slot, window); }
  Window stage_scales(int slot, const Product&, Window window) { return note('S', slot, window); }
  Window stage_bias(int slot, const Product&) { return note('b', slot); }
  Window open_accumulator(int slot, const Product&) { return note('C', slot); }
  static Window feed(int, Window a, Window b, Window scales, const Window*, Window step) {
    for (const Window staged : {a, b, scales == Window{} ? a : scales}) {
      EXPECT_LE(staged.first, step.first);
      EXPECT_GE(staged.first + staged.length, step.first + step.length);
    }
    return step;
  }
  void multiply(Window, Window) { moves += "* "; }
  void drain(Window, const Product&) { moves += "| "; }
  bool needs_pass_again() { return repeats-- > 0; }

  Window note(char letter, int slot, Window window = {}) {
    moves += {letter, static_cast<char>('0' + slot), ' '};
    return window;
  }

  int64_t nc = INT64_MAX;
  int repeats = 0;
  std::string moves{};
  std::map<std::tuple<Pipe, Pipe, int>, bool> flags{};
};

template <template <class> class Staging>
std::string moves_for(const GemmShape& shape, const BlockTiling& tiling,
                      RecordingEngine&& engine = {}) {
  ExactProblem p(shape.m, shape.n, shape.k);
  BlockLoop<RecordingEngine, Staging<RecordingEngine>> loop(engine);
  loop.configure(tiling);
  loop({p.x_view(), p.w, tiling.has_bias ? p.bias_view() : ConstView{}, p.y_view()});
  return engine.moves;
}

/// The MX block's moves for two tiles that share their rows of A.
template <FullLoad kFullLoad = FullLoad::kNone>
std::string moves_for(int64_t k, MxL1Params windows, bool has_bias = false,
                      bool ping_pong = false) {
  const MxMmadParams params{{16, 16, 64}, windows, has_bias, ping_pong};
  return moves_for<SeparateRings>({16, 32, k}, tiling_of(params, kFullLoad));
}

TEST(BlockLoop, StagesEachWindowOnce) {
  EXPECT_EQ(moves_for(200, {128, 64, 256}),
            "C0 S0 A0 B0 * B1 * A1 B0 * B1 * | C0 S1 A0 B0 * B1 * A1 B0 * B1 * | ");
  EXPECT_EQ(moves_for(129, {64, 128, 128}),
            "C0 S0 A0 B0 * A1 * S1 A0 B1 * | C0 S0 A1 B0 * A0 * S1 A1 B1 * | ");
}

TEST(BlockLoop, BiasEntersOnceAndAccumulatorsAlternate) {
  EXPECT_EQ(moves_for(128, {128, 128, 128}, true, true),
            "C0 S0 A0 B0 b0 * * | C1 S1 A1 B1 b1 * * | ");
}

TEST(BlockLoop, AFullyLoadedOperandStays) {
  EXPECT_EQ(moves_for<FullLoad::kA>(128, {128, 64, 128}),
            "C0 S0 A0 B0 * B1 * | C0 S1 B0 * B1 * | ");
}

TEST(BlockLoop, RefusesWindowsThatSplitAScalePair) {
  for (const MxL1Params windows :
       {MxL1Params{0, 64, 64}, {96, 96, 96}, {192, 128, 192}, {128, 64, 64}, {128, 64, 192}}) {
    EXPECT_THROW(moves_for(256, windows), ValueError) << windows.kAL1;
  }
}

std::string basic_moves_for(int64_t k, const BasicMmadParams& params, FullLoad full_load) {
  return moves_for<SharedRing>({32, 32, k}, tiling_of(params, full_load, k));
}

TEST(BlockLoop, TheBasicBlockFillsOneStageAtATime) {
  EXPECT_EQ(basic_moves_for(250, {32, 32, 48, 32, 32, 32, 4, 1, true}, FullLoad::kNone),
            "C0 A0 B0 b0 * * A1 B1 * * A2 B2 * * A3 B3 * * A0 B0 * * A1 B1 * | ");
}

TEST(BlockLoop, TheBasicBlockLoadsAFullOperandOnce) {
  EXPECT_EQ(basic_moves_for(64, {32, 32, 32, 32, 16, 32, 2, 2}, FullLoad::kA),
            "C0 A0 B0 * B1 * | C1 B0 * B1 * | ");
  EXPECT_EQ(basic_moves_for(64, {32, 32, 32, 16, 16, 32, 1, 1}, FullLoad::kB),
            "C0 A0 B0 * A0 * | C0 A0 * A0 * | C0 A0 B0 * A0 * | C0 A0 * A0 * | ");
}

TEST(BlockLoop, EachWindowOfAMeetsEveryBlockOfColumns) {
  const BlockTiling tiling{16, 32, 16, 32, 64, /*a_window=*/96, /*b_window=*/64, INT64_MAX};
  EXPECT_EQ(moves_for<SeparateRings>({16, 32, 128}, tiling, {.nc = 16}),
            "C0 S0 A0 B0 * B0 * B0 * B0 * A0 B0 * B0 * | ");
}

TEST(BlockLoop, ARepeatedPassStagesAFullyLoadedOperandAgain) {
  const BlockTiling tiling{16, 16, 16, 16, 64, 64, 64, 64, 1, 1, FullLoad::kA};
  EXPECT_EQ(moves_for<SeparateRings>({16, 32, 64}, tiling, {.repeats = 1}),
            "C0 S0 A0 B0 * | C0 S0 A0 B0 * | C0 S0 B0 * | ");
}

}  // namespace
}  // namespace cubemm::test
