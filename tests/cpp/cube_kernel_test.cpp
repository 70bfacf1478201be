// Whole kernels over random problems, tilings and chips, on both engines.
#include <gtest/gtest.h>

#include <random>

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/exact_operands.hpp"
#include "cubemm/plan/cube_planner.hpp"

namespace cubemm::test {
namespace {

/// A random problem, with a legal tiling and a chip.
class RandomCase {
 public:
  RandomCase(uint32_t seed, bool has_scales) : random_(seed) {
    choose_types(has_scales);
    choose_shape();
    choose_tiling();
    if (!problem.is_grouped()) choose_basic_scheduling();
  }

  MatmulProblem problem;
  KernelParams params;
  cube::Chip chip;

 private:
  uint32_t pick(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool one_in(int count) { return pick(1, count) == 1; }
  template <class T>
  T any(std::initializer_list<T> options) {
    return options.begin()[pick(0, options.size() - 1)];
  }
  DType any_float() { return any({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }

  /// What a tile's start must be a multiple of, along an operand's contiguous axis.
  int64_t unit_of(Pattern pattern, bool is_contiguous) const {
    const bool is_blocked = pattern.storage == Storage::kFractal || bit_width(problem.a) == 4;
    return is_contiguous && is_blocked ? fractal_width(problem.a) : 1;
  }
  int64_t m_unit() const { return unit_of(problem.a_pattern, problem.a_pattern.transposed); }
  int64_t n_unit() const { return unit_of(problem.b_pattern, !problem.b_pattern.transposed); }

  void choose_types(bool has_scales) {
    problem.a = problem.b = one_in(4) ? DType::kInt8 : any_float();
    if (has_scales) {
      const bool is_fp4 = one_in(2);
      for (DType* type : {&problem.a, &problem.b}) {
        *type = is_fp4 ? any({DType::kE2M1, DType::kE1M2}) : any({DType::kE4M3, DType::kE5M2});
      }
    }
    const bool is_integer = problem.a == DType::kInt8;
    problem.c = is_integer ? DType::kInt32 : one_in(2) ? DType::kFloat32 : any_float();
    if (one_in(2)) problem.bias = is_integer ? DType::kInt32 : any_float();
    if (!has_scales && one_in(2))
      problem.activation = static_cast<Activation>(pick(1, is_integer ? 1 : 3));
    for (Pattern* pattern : {&problem.a_pattern, &problem.b_pattern}) {
      *pattern = {one_in(3) ? Storage::kFractal : Storage::kStrided, one_in(3)};
    }
    chip = cube::chip_named(has_scales || one_in(2) ? "950" : "910b2");
    chip.cores = one_in(8) ? pick(1, 36) : pick(1, 5);
  }

  void choose_shape() {
    const auto extent = [&](int64_t most) { return one_in(8) ? pick(0, 2) : pick(1, most); };
    problem.m = extent(200);
    problem.n = extent(200);
    problem.k = extent(problem.a == DType::kFloat32 && one_in(3) ? 2600 : 400);
    if (!one_in(is_mx(problem.a) ? 2 : 4)) {
      if (!is_mx(problem.a) && one_in(3)) problem.batch = pick(0, 3);
      return;
    }
    GroupList groups{{}, one_in(3) ? GroupAxis::kK : GroupAxis::kM};
    const bool is_m = groups.axis == GroupAxis::kM;
    const int64_t total = is_m ? problem.m : problem.k;
    const int64_t unit = is_m ? m_unit()
                              : std::max(unit_of(problem.a_pattern, !problem.a_pattern.transposed),
                                         unit_of(problem.b_pattern, problem.b_pattern.transposed));
    groups.ends.resize(pick(0, 4));
    for (int64_t& end : groups.ends) end = pick(0, total / unit) * unit;
    std::ranges::sort(groups.ends);
    groups.ends.push_back(total);
    problem.groups = groups;
  }

  void choose_tiling() {
    const int64_t across = std::max(kFractalRows, fractal_width(problem.a));
    const auto sizes = [&](uint32_t& l1, uint32_t& base, bool is_contiguous, int64_t unit) {
      base =
          (is_contiguous ? across : kFractalRows) * pick(1, is_contiguous && across > 16 ? 2 : 4);
      l1 = round_up(base + (one_in(2) ? 0 : pick(0, 64)), unit);
    };
    sizes(params.mL1, params.baseM, problem.a_pattern.transposed, m_unit());
    sizes(params.nL1, params.baseN, !problem.b_pattern.transposed, n_unit());
    const int64_t unit = cube::k_unit(problem.a);
    params.baseK = unit * pick(1, 4);
    params.kL1 = params.baseK + unit * pick(0, 4);
    const int64_t inner = MXFP_DIVISOR_SIZE * pick(1, 2);
    const int64_t outer = inner * pick(1, 3);
    const int64_t scales = outer * pick(1, 2);
    params.l1Params =
        one_in(2) ? MxL1Params{inner, outer, scales} : MxL1Params{outer, inner, scales};
    params.l1BufferNum = any({0, 1, 2, 4});
    params.l0cDB = pick(1, 2);
    params.isHf32 = pick(0, 4) / 4;
    if (problem.k <= 400) params.full_load = static_cast<FullLoad>(pick(0, 2));
    // Tight buffers: several passes for each tile, and one place for the bias.
    if (one_in(2)) chip.l0c_bytes = params.l0cDB * params.baseM * params.baseN * 4 * pick(1, 3);
    if (one_in(2)) chip.bias_bytes = params.baseN * 4;
  }

  void choose_basic_scheduling() {
    params.mTailCnt = pick(0, 4);
    params.nTailCnt = pick(0, 4);
    params.windowLength = pick(1, 5);
    params.ubDB = pick(1, 2);
    params.l2CacheDisable = static_cast<L2CacheMode>(pick(0, 3));
    if (problem.m > params.mL1 && m_unit() == 1 && one_in(2)) {
      params.mBaseTailSplitCnt = 2;
      params.mTailMain = pick((problem.m - 1) % params.mL1 + 1, params.mL1);
    }
    if (problem.n > params.nL1 && n_unit() == 1 && one_in(2)) {
      params.nBaseTailSplitCnt = 2;
      params.nTailMain = pick((problem.n - 1) % params.nL1 + 1, params.nL1);
    }
    if (problem.a_pattern.storage != Storage::kStrided) return;
    if (one_in(2)) params.innerBatch = problem.batch;
    if (!problem.a_pattern.transposed && one_in(3)) {
      params.sliceM = pick(1, 70);
      params.srcNdStride = params.sliceM + pick(1, 30);
    }
  }

  std::mt19937 random_;
};

void check_random_cases(bool has_scales, uint32_t count) {
  for (uint32_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const RandomCase sample(seed, has_scales);
    const MatmulProblem& problem = sample.problem;
    ExactOperands operands(problem, sample.params, seed);
    const MatmulKernel kernel{problem, sample.params, operands.addresses()};
    const auto buffers = operands.buffers();
    const cube::Report report = cube::launch(sample.chip, sample.chip.cores, buffers, kernel);
    ASSERT_TRUE(report.ok()) << report;
    ASSERT_EQ(operands.mismatches(), 0);
    // C started as NaN, so each element was stored at least once.
    ASSERT_EQ(report.traffic[2].stored, buffers[2].bytes.size());

    operands.clear_output();
    cpu::launch_kernel(sample.chip.cores, kernel);
    ASSERT_EQ(operands.mismatches(), 0);
  }
}

TEST(CubeKernel, DenseProblemsAreExactOnBothEngines) { check_random_cases(false, 600); }

TEST(CubeKernel, MxProblemsAreExactOnBothEngines) { check_random_cases(true, 300); }

TEST(CubeKernel, PlansForRandomProblemsPassEveryCheck) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const RandomCase sample(seed, seed % 3 == 0);
    cube::Chip chip = cube::chip_named(sample.chip.name);
    chip.cores = sample.chip.cores;
    const cube::Simulation result = cube::simulate(cube::plan(sample.problem, chip));
    ASSERT_TRUE(result.ok()) << seed << ": " << result.report;
  }
}

TEST(CubeKernel, ASkippedTileIsAMismatch) {
  const MatmulProblem problem{32, 16, 16};
  ExactOperands operands(problem);
  cpu::launch_kernel(1, MatmulKernel{problem, {{16, 16, 16, 16, 16, 16}}, operands.addresses(), 1});
  EXPECT_EQ(operands.mismatches(), 16 * 16);
}

/// Of A, B and C on one core.
std::vector<cube::Traffic> traffic_of(const MatmulProblem& problem, FullLoad full_load) {
  ExactOperands operands(problem);
  const MatmulKernel kernel{
      problem, {{32, 32, 64, 32, 32, 32}, {}, full_load}, operands.addresses()};
  return cube::launch(cube::chip_named("910b2"), 1, operands.buffers(), kernel).traffic;
}

TEST(CubeKernel, AFullyLoadedOperandIsReadOnce) {
  constexpr int64_t kOnce = 32 * 200 * 2;
  EXPECT_EQ(traffic_of({32, 128, 200}, FullLoad::kNone)[0].read, 4 * kOnce);
  EXPECT_EQ(traffic_of({32, 128, 200}, FullLoad::kA)[0].read, kOnce);
  EXPECT_EQ(traffic_of({128, 32, 200}, FullLoad::kB)[1].read, kOnce);
}

TEST(CubeKernel, SplitKStoresOnceAndThenAdds) {
  const cube::Traffic c = traffic_of({32, 32, 2500, 1, DType::kFloat32}, FullLoad::kNone)[2];
  EXPECT_EQ(c.stored, 32 * 32 * 4);
  EXPECT_EQ(c.added, 2 * c.stored);
}

}  // namespace
}  // namespace cubemm::test
