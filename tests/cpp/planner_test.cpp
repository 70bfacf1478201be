#include "cpu/plan/planner.hpp"

#include <numeric>

#include "cpu/engine/launch.hpp"
#include "exact_problem.hpp"

namespace cubemm::test {
namespace {

cpu::GroupedPlan plan_for(std::span<const Product> groups, int threads) {
  return cpu::plan_groups(groups, {},
                          cpu::Machine({.threads = threads, .caches = {48 << 10, 1 << 20}}));
}

TEST(Planner, AnyReportedCacheSizeGivesTheRightResult) {
  ExactProblem p(150, 70, 4097);
  const std::vector<float> expected = p.expected();
  for_each_isa([&] {
    for (const int64_t bytes : {int64_t{-1}, int64_t{64}, INT64_MAX}) {
      for (const Operand& w : {Operand(p.w), Operand(view(p.dense_w.data(), p.n, p.k))}) {
        std::ranges::fill(p.y, NAN);
        linear(p.x_view(), w, p.y_view(), {p.bias_view()},
               {.threads = 3, .caches = {bytes, bytes}});
        EXPECT_EQ(p.y, expected) << bytes;
      }
    }
  });
}

TEST(Planner, TinyProductsStayOnOneThread) {
  ExactProblem p(2, 64, 64);
  EXPECT_EQ(plan_for(std::array{p.product()}, 64).workers, 1);
}

TEST(Planner, NarrowProductsSplitTheirRows) {
  ExactProblem p(600, 64, 2048);
  const std::array groups{p.product()};
  const cpu::GroupedPlan plan = plan_for(groups, 8);
  EXPECT_EQ(plan.workers, 8);
  EXPECT_GE(cpu::schedule(groups, plan).GetTileNum(), 16);
}

TEST(Planner, AWideOutputWithLittleKNeedsLittleWorkspace) {
  float* const nowhere = nullptr;
  for (const int64_t k : {0, 4}) {
    const Product product{
        view(nowhere, 48, k), view(nowhere, 20'000, k), {}, view(nowhere, 48, 20'000)};
    EXPECT_LE(plan_for({&product, 1}, 1).workspace_bytes, 1 << 20) << k;
  }
}

TEST(Planner, SaysWhereTheWeightsAreRead) {
  using enum cpu::WeightSource;
  ExactProblem p(40, 1024, 1024);
  const ConstView dense = view(p.dense_w.data(), p.n, p.k);
  const auto source_for = [&](const Operand& w, int64_t rows) {
    const Product product{
        p.x_view().slice(0, 0, rows, w.k()), w, {}, p.y_view().slice(0, 0, rows, w.rows())};
    return plan_for({&product, 1}, 1).products.front().b_source;
  };
  EXPECT_EQ(source_for(pack(p.w), 1), kPacked);
  EXPECT_EQ(source_for(p.w, 1), kPackEachBlock);
  EXPECT_EQ(source_for(dense, 1), kStreamed);
  EXPECT_EQ(source_for(dense, 40), kPackEachBlock);
  EXPECT_EQ(source_for(view(p.dense_w.data(), 1024, 64).transposed(), 40), kInPlace);
  EXPECT_EQ(source_for(dense.slice(0, 0, p.n, 0), 1), kNone);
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
  const cpu::GroupedPlan plan = plan_for(groups, workers);
  const BlockSchedulerGroupedMatmul scheduler = cpu::schedule(groups, plan);
  EXPECT_EQ(plan.workers, std::min<int64_t>(workers, scheduler.GetTileNum()));
  std::vector<double> work(workers);
  for (int worker = 0; worker < workers; ++worker) {
    const TileRange range = scheduler.GetTileRange(worker, workers);
    for (int64_t index = range.begin; index < range.end; ++index) {
      const auto tile = scheduler.GetTile(index);
      const int64_t least_rows = plan.products[tile.group].choice.kernel->memory_bound_rows;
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
