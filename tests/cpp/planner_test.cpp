#include "cubemm/cpu/planner.hpp"

#include <numeric>

#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

TEST(Planner, AnyReportedCacheSizeGivesTheRightResult) {
  ExactProblem p(150, 70, 4097);
  const std::vector<float> expected = p.expected();
  const std::array groups{p.product()};
  const Product dense{p.x_view(), view(p.dense_w.data(), p.n, p.k), p.bias_view(), p.y_view()};
  for_each_isa([&] {
    for (const int64_t l2_bytes : {int64_t{-1}, int64_t{0}, int64_t{64}, INT64_MAX}) {
      std::ranges::fill(p.y, NAN);
      cpu::launch(groups, {}, cpu::plan(groups, {}, {3, l2_bytes}));
      EXPECT_EQ(p.y, expected) << l2_bytes;
      std::ranges::fill(p.y, NAN);
      cpu::launch(dense, {}, cpu::plan_batched(dense, 1, {3, l2_bytes}));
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

/// The busiest worker's share over the mean, before any stealing, for a gpt-oss-20b projection
/// whose experts have these row counts. Planning reads no operand, so they need no memory.
double imbalance(const std::vector<int64_t>& rows, int64_t n, int workers) {
  constexpr int64_t kHidden = 2880;
  uint8_t* const nowhere = nullptr;
  Operand w = mx_view(nowhere, nowhere, DType::kE2M1, 1, n, kHidden);
  w.packed = {0, n};
  std::vector<Product> groups;
  groups.reserve(rows.size());
  for (const int64_t m : rows) {
    groups.push_back({view(nowhere, DType::kBFloat16, 1, m, kHidden),
                      w,
                      {},
                      view(nowhere, DType::kFloat32, 1, m, n)});
  }
  const cpu::Plan plan = cpu::plan(groups, {}, {workers, 1 << 20});
  EXPECT_EQ(plan.workers, workers);
  const GroupedMxKernel kernel(groups, plan.tilings);
  std::vector<double> work(workers);
  for (int worker = 0; worker < workers; ++worker) {
    const TileRange range = kernel.scheduler().GetTileRange(worker, workers);
    for (int64_t index = range.begin; index < range.end; ++index) {
      const auto tile = kernel.scheduler().GetTile(index);
      const int64_t least_rows = plan.tilings[tile.group].scheduler.memoryBoundRows;
      work[worker] += static_cast<double>(std::max(tile.shape.m, least_rows) * tile.shape.n);
    }
  }
  return std::ranges::max(work) * workers / std::reduce(work.begin(), work.end());
}

TEST(Planner, BalancesDecodeAndSkewedPrefillOnManyWorkers) {
  const std::vector<int64_t> decode{0, 1, 0, 0, 1, 1, 0, 1};
  for_each_isa([&] {
    for (const int workers : {2, 7, 64, 192}) {
      for (const int64_t n : {5760, 2880}) {
        SCOPED_TRACE(testing::Message() << workers << " workers, N = " << n);
        EXPECT_LE(imbalance(decode, n, workers), 1.1);
        for (const int64_t busiest : {128, 512, 2048}) {
          std::vector<int64_t> skewed(32);
          for (int rank = 1; rank <= 32; ++rank)
            skewed[rank - 1] = rank % 5 == 0 ? 0 : busiest / rank;
          EXPECT_LE(imbalance(skewed, n, workers), 1.1) << busiest;
        }
      }
    }
  });
}

}  // namespace
}  // namespace cubemm::test
