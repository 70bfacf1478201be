#include "cubemm/cpu/planner.hpp"

#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

TEST(Planner, AnyReportedCacheSizeGivesTheRightResult) {
  ExactProblem p(150, 70, 4097);
  const std::vector<float> expected = p.expected();
  const std::array groups{p.product()};
  for_each_isa([&] {
    for (const int64_t l2_bytes : {int64_t{-1}, int64_t{0}, int64_t{64}, INT64_MAX}) {
      std::ranges::fill(p.y, NAN);
      cpu::launch(groups, {}, cpu::plan(groups, {}, {3, l2_bytes}));
      EXPECT_EQ(p.y, expected) << l2_bytes;
    }
  });
}

TEST(Planner, KWindowsNeverChangeTheResult) {
  ExactProblem p(37, 130, 1000, DType::kE4M3);
  const PackedWeights packed = pack(p.w);
  const std::vector<float> expected = p.expected();
  for_each_isa([&] {
    for (const MxL1Params windows : {MxL1Params{64, 64, 64}, {256, 128, 512}, {128, 1024, 1024}}) {
      for (const Operand& w : {Operand(p.w), Operand(packed)}) {
        const std::array groups{Product{p.x_view(), w, p.bias_view(), p.y_view()}};
        std::ranges::fill(p.y, NAN);
        cpu::launch(groups, {}, {{{{32, 128}, {{20, 64, 64}, windows, true, true}}}, 2});
        EXPECT_EQ(p.y, expected) << windows.kAL1;
      }
    }
  });
}

TEST(Planner, TinyProductsStayOnOneThread) {
  ExactProblem p(2, 64, 64);
  EXPECT_EQ(cpu::plan(std::array{p.product()}, {}, {64, 1 << 20}).workers, 1);
}

TEST(Planner, NarrowProductsSplitTheirRows) {
  ExactProblem p(600, 64, 2048);
  const std::array groups{p.product()};
  const cpu::Plan plan = cpu::plan(groups, {}, {8, 2 << 20});
  EXPECT_EQ(plan.workers, 8);
  EXPECT_GE(GroupedMxKernel(groups, plan.tilings).scheduler().GetTileNum(), 16);
}

}  // namespace
}  // namespace cubemm::test
