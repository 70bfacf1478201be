// Times kernels assembled from the documented components against the library's own calls. Both use
// the CPU planner's parameters, and both times include planning.
#include <chrono>
#include <cstdio>
#include <cubemm/ascend.hpp>
#include <cubemm/cubemm.hpp>
#include <cubemm/schedule/tile_queue.hpp>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cpu/engine/launch.hpp"

namespace {

using namespace AscendC::Te;
using namespace Blaze::Gemm;
using cubemm::DType, cubemm::view;
using ND = NDLayoutPtn;
using DN = DNLayoutPtn;

double seconds_of(const std::function<void()>& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Both write `out`. They take turns to go first.
void compare(const std::string& name, std::vector<float>& out, const std::function<void()>& library,
             const std::function<void()>& by_hand) {
  library();
  const std::vector<float> expected = std::exchange(out, std::vector<float>(out.size()));
  by_hand();
  if (out != expected) cubemm::fail(name, ": the results differ");

  std::vector<double> ours, theirs, ratios;
  double spent = 0;
  while (spent < 1.5 || ratios.size() < 9) {
    const bool library_first = ratios.size() % 2 == 0;
    if (library_first) theirs.push_back(seconds_of(library));
    ours.push_back(seconds_of(by_hand));
    if (!library_first) theirs.push_back(seconds_of(library));
    ratios.push_back(ours.back() / theirs.back());
    spent += ours.back() + theirs.back();
  }
  std::printf("%-44s %10.4f %10.4f %6.3f\n", name.c_str(), 1e3 * median(theirs), 1e3 * median(ours),
              median(ratios));
}

template <class T>
std::vector<T> random_values(int64_t count, int least, int most) {
  std::minstd_rand random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<int>(random() % (most - least + 1)) + least;
  return values;
}

template <uint64_t kFullLoad, class TensorA, class TensorB>
void dense_kernel(const TensorA& a, const TensorB& b, const Tensor<float, ND>& c,
                  const cubemm::cpu::BatchPlan& plan, cubemm::cpu::SumOrder order) {
  using T = typename TensorA::Element;
  using BlockMmad = Block::BlockMmad<MatmulMultiBlockBasic<kFullLoad>, T, ND, T,
                                     typename TensorB::LayoutPtn, float, ND, float, ND>;
  const int64_t k = Get<1>(a.GetShape());
  const auto shape = MakeShape(Get<0>(c.GetShape()), Get<1>(c.GetShape()), k, 1);
  const cubemm::cpu::TileShape& sizes = plan.product.tile;
  const auto m = static_cast<uint32_t>(sizes.mc), n = static_cast<uint32_t>(sizes.columns);
  const auto window = static_cast<uint32_t>(sizes.a_window);
  const auto shared = cubemm::row_by_row(shape, m, n);
  cubemm::TileQueue queue(shared, plan.workers);
  const auto kernel = [&] {
    auto scheduler = shared;
    BlockMmad block;
    block.Init(shape, {.ml1 = m, .nl1 = n, .kl1 = window, .ml0 = m, .nl0 = n, .kl0 = window});
    while (const auto claimed = queue.claim(static_cast<int>(GetBlockIdx()))) {
      const auto tile = scheduler.GetBlockShape(claimed->begin);
      const auto [row, col, source_row, batch] = scheduler.GetBlockCoord(claimed->begin);
      const int64_t rows = Get<0>(tile), cols = Get<1>(tile);
      block(a.Slice({row, 0}, {rows, k}), b.Slice({0, col}, {k, cols}), Tensor<float, ND>(),
            c.Slice({row, col}, {rows, cols}), tile);
    }
  };
  cubemm::cpu::launch_kernel(plan.workers, std::cref(kernel), order);
}

template <class T, class PtnB>
void compare_dense(int64_t m, int64_t n, int64_t k,
                   cubemm::cpu::SumOrder order = cubemm::cpu::SumOrder::kSequential) {
  constexpr DType kType = cubemm::kElementType<T>;
  constexpr bool kTransB = IsTrans<PtnB>::value;
  std::vector a = random_values<T>(m * k, -8, 8);
  std::vector b = random_values<T>(k * n, -9, 9);
  std::vector<float> c(m * n);
  const auto a_view = view(a.data(), kType, 1, m, k);
  const auto b_view =
      kTransB ? view(b.data(), kType, 1, n, k).transposed() : view(b.data(), kType, 1, k, n);
  const std::string name = "matmul " + std::string(name_of(kType)) + " " + std::to_string(m) + "x" +
                           std::to_string(n) + "x" + std::to_string(k) + (kTransB ? " B^T" : "");
  compare(
      name, c, [&] { cubemm::matmul(a_view, b_view, view(c.data(), m, n)); },
      [&] {
        const auto plan =
            cubemm::cpu::plan_batch({a_view, b_view.transposed(), {}, view(c.data(), m, n)}, 1,
                                    cubemm::cpu::Machine(), order);
        using TensorA = Tensor<T, ND>;
        using TensorB = Tensor<T, PtnB>;
        constexpr std::array kKernels{dense_kernel<0, TensorA, TensorB>,
                                      dense_kernel<A_FULL_LOAD_MODE, TensorA, TensorB>,
                                      dense_kernel<B_FULL_LOAD_MODE, TensorA, TensorB>};
        const auto kernel = kKernels[static_cast<size_t>(plan.product.tile.full_load)];
        kernel(MakeTensor(a.data(), MakeLayout(m, k)), MakeTensor(b.data(), MakeLayout<PtnB>(k, n)),
               MakeTensor(c.data(), MakeLayout(m, n)), plan, order);
      });
}

// One gate/up projection of gpt-oss-20b.
constexpr int64_t kExperts = 32, kN = 5760, kK = 2880, kScales = kK / 32;
using Fp4 = fp4x2_e2m1_t;

template <class Ptn, class T>
auto tensor_of(const cubemm::ConstView& matrix, int64_t rows, int64_t cols) {
  return MakeTensor(reinterpret_cast<const T*>(matrix.data), MakeLayout<Ptn>(rows, cols));
}

void mx_kernel(std::span<const cubemm::Product> groups) {
  using BlockMmad = Block::BlockMmad<GroupedMatmulWithScaleMx<A_FULL_LOAD_MODE>, Fp4, ND, Fp4, DN,
                                     float, ND, float, ND>;
  const auto plan = cubemm::cpu::plan_groups(groups, std::nullopt, cubemm::cpu::Machine());
  const Block::BlockSchedulerGroupedMatmul scheduler = cubemm::cpu::schedule(groups, plan);
  cubemm::TileQueue queue(scheduler, plan.workers);
  cubemm::cpu::launch_kernel(plan.workers, [&] {
    BlockMmad block;
    const auto claim = [&] {
      const auto claimed = queue.claim(static_cast<int>(GetBlockIdx()));
      return claimed ? std::optional(scheduler.GetTile(claimed->begin)) : std::nullopt;
    };
    for (auto tile = claim(); tile;) {
      const int64_t index = tile->group;
      const cubemm::Product& group = groups[index];
      const int64_t m = group.m();
      const cubemm::cpu::TileShape& sizes = plan.products[index].tile;
      const auto window = static_cast<uint64_t>(sizes.a_window);
      block.Init({m, kN, kK, 0},
                 {{sizes.mc, sizes.columns, sizes.a_window, 0}, {window, window, window}});
      const auto a = tensor_of<ND, Fp4>(group.a.elements, m, kK);
      const auto scale_a = tensor_of<ND, fp8_e8m0_t>(group.a.scales, m, kScales);
      const auto c = MakeTensor<float>(group.c.data, MakeLayout(m, kN));
      const Tensor<float, ND> no_bias;
      const auto run_tiles = [&](const auto& b, const auto& scale_b) {
        for (; tile && tile->group == index; tile = claim()) {
          const int64_t row = tile->mOffset, col = tile->nOffset;
          const int64_t rows = tile->shape.m, cols = tile->shape.n;
          block(a.Slice({row, 0}, {rows, kK}), b.Slice({0, col}, {kK, cols}),
                scale_a.Slice({row, 0}, {rows, kScales}), scale_b.Slice({0, col}, {kScales, cols}),
                no_bias, c.Slice({row, col}, {rows, cols}), {rows, cols, kK, 0});
        }
      };
      if (group.b.packed) {
        const cubemm::PackedTensor<Fp4> b(group.b);
        run_tiles(b, b);
      } else {
        run_tiles(tensor_of<DN, Fp4>(group.b.elements, kK, kN),
                  tensor_of<ScaleBDNLayoutPtn, fp8_e8m0_t>(group.b.scales, kScales, kN));
      }
    }
  });
}

void compare_mx(const cubemm::Operand& w, int64_t rows) {
  std::vector<int64_t> ends(kExperts);
  for (const int64_t expert : random_values<int64_t>(rows, 0, kExperts - 1)) ++ends[expert];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const std::vector elements = random_values<uint8_t>(rows * kK / 2, 0, 255);
  const std::vector scales = random_values<uint8_t>(rows * kScales, 124, 130);
  const auto x = cubemm::mx_view(elements.data(), scales.data(), DType::kE2M1, 1, rows, kK);
  std::vector<float> y(rows * kN);
  compare(
      "grouped_linear mxfp4 " + std::to_string(rows) + " rows" + (w.packed ? ", packed" : ""), y,
      [&] { cubemm::grouped_linear(x, w, ends, view(y.data(), rows, kN)); },
      [&] {
        std::vector<cubemm::Product> groups;
        for (int64_t group = 0, first = 0; group < kExperts; first = ends[group++]) {
          const int64_t count = ends[group] - first;
          if (count == 0) continue;
          groups.push_back(
              {x.slice_rows(first, count), w.group(group), {}, view(&y[first * kN], count, kN)});
        }
        mx_kernel(groups);
      });
}

}  // namespace

int main() try {
  std::printf("%-44s %10s %10s %6s\n", "median ms", "library", "by hand", "ratio");
  for (const int64_t size : {64, 256, 2048}) compare_dense<float, ND>(size, size, size);
  compare_dense<float, ND>(1000, 999, 1001);
  compare_dense<bfloat16_t, DN>(2048, 2048, 2048);
  compare_dense<bfloat16_t, DN>(16, 4096, 4096);
  compare_dense<bfloat16_t, DN>(1, 4096, 4096, cubemm::cpu::SumOrder::kInLanes);

  const std::vector elements = random_values<uint8_t>(kExperts * kN * kK / 2, 0, 255);
  const std::vector scales = random_values<uint8_t>(kExperts * kN * kScales, 120, 126);
  const auto w = cubemm::mx_view(elements.data(), scales.data(), DType::kE2M1, kExperts, kN, kK);
  const cubemm::PackedWeights packed = cubemm::pack(w);
  for (const int64_t rows : {4, 128, 2048}) {
    compare_mx(packed, rows);
    compare_mx(w, rows);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
