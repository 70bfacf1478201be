#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cubemm/cubemm.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rows of `matrix` as heads that lie inside the positions, as in a KV cache.
View heads_of(const Matrix& matrix, int64_t heads) {
  View stack = matrix.view();
  stack.groups = heads;
  stack.rows /= heads;
  stack.group_stride = stack.row_stride;
  stack.row_stride *= heads;
  return stack;
}

struct Problem {
  int64_t heads, kv_heads, queries, keys, depth, width;
  DType type = DType::kFloat32;

  Matrix q = Matrix::random(DType::kFloat32, heads* queries, depth, 1);
  Matrix k = Matrix::random(type, kv_heads* keys, depth, 2);
  Matrix v = Matrix::random(type, kv_heads* keys, width, 3);

  Matrix run(const AttentionOptions& options, const Context& context = {}) const {
    Matrix out(DType::kFloat32, heads * queries, width);
    attention(heads_of(q, heads), heads_of(k, kv_heads), heads_of(v, kv_heads),
              heads_of(out, heads), options, context);
    return out;
  }

  /// From the definition, in float64.
  Expected expected(const AttentionOptions& options) const {
    Expected result;
    result.cols = width;
    const std::vector<double> qs = values_of(q), ks = values_of(k), vs = values_of(v);
    for (int64_t row = 0; row < heads * queries; ++row) {
      const int64_t head = row % heads, query = row / heads, kv_head = head / (heads / kv_heads);
      const int64_t position = query + keys - queries;
      std::vector<double> scores(keys);
      if (const auto& mask = options.mask) {
        scores = values_of(mask->group(head % mask->groups).slice_rows(query, 1));
      }
      for (int64_t key = 0; key < keys; ++key) {
        for (int64_t i = 0; i < depth; ++i) {
          scores[key] += qs[row * depth + i] * ks[(key * kv_heads + kv_head) * depth + i] *
                         options.scale.value_or(1 / std::sqrt(depth));
        }
        if ((options.is_causal && key > position) ||
            position - key >= options.window.value_or(INT64_MAX)) {
          scores[key] = -kInfinity;
        }
      }
      scores.push_back(options.sinks ? values_of(*options.sinks)[head] : -kInfinity);
      const double largest = std::max(std::ranges::max(scores), -1e300);
      double total = 1e-300;
      for (double& score : scores) total += score = std::exp(score - largest);
      for (int64_t col = 0; col < width; ++col) {
        double sum = 0, size = 0;
        for (int64_t key = 0; key < keys; ++key) {
          const double term = scores[key] / total * vs[(key * kv_heads + kv_head) * width + col];
          sum += term;
          size += std::abs(term);
        }
        result.values.push_back(sum);
        result.bounds.push_back(size * 1e-4);
      }
    }
    return result;
  }

  testing::AssertionResult holds(const AttentionOptions& options,
                                 const Context& context = {}) const {
    return expected(options).matches(run(options, context).view());
  }
};

TEST(Attention, MatchesFloat64OnEveryInstructionSet) {
  for (const std::string_view isa : cpu::available_isas()) {
    for (const DType type : kFloats) {
      const Problem problem{6, 2, 5, 37, 19, 21, type};
      EXPECT_TRUE(problem.holds({}, {.max_isa = isa})) << isa;
      EXPECT_TRUE(problem.holds({.scale = -0.05F, .is_causal = true}, {.max_isa = isa})) << isa;
    }
  }
}

TEST(Attention, JoinsManyBlocksOfKeysAndTilesOfQueries) {
  const Matrix sinks = Matrix::random(DType::kBFloat16, 1, 8);
  const Problem prefill{8, 1, 70, 450, 8, 16, DType::kFloat16};
  EXPECT_TRUE(prefill.holds({.is_causal = true}));
  EXPECT_TRUE(prefill.holds({.is_causal = true, .window = 200, .sinks = sinks.view()}));
  EXPECT_TRUE(prefill.holds({.window = 1}));
  EXPECT_TRUE((Problem{8, 4, 1, 2500, 64, 64, DType::kFloat16}.holds({.sinks = sinks.view()})));
  EXPECT_TRUE((Problem{300, 1, 2, 9, 4, 3}.holds({})));
  EXPECT_EQ(prefill.run({.is_causal = true}, {.threads = 1}),
            prefill.run({.is_causal = true}, {.threads = 3}));
}

TEST(Attention, AddsAMaskAndSkipsWhatItHides) {
  const Problem problem{4, 2, 40, 1400, 8, 5};
  for (const int64_t masks : {1, 4}) {
    const Matrix mask = Matrix::random(DType::kFloat16, masks * 40, 1400);
    for (int64_t row = 0; row < masks * 40; ++row) {
      for (int64_t key = 0; key < 1400; ++key) {
        const bool is_seen = row != 7 && ((key > 20 + row && key < 90) || key == 1300 + row % 3);
        if (!is_seen) mask.set_bits(row, key, 0xfc00);
      }
    }
    EXPECT_TRUE(problem.holds({.mask = heads_of(mask, masks)}));
    EXPECT_TRUE(problem.holds({.mask = heads_of(mask, masks), .is_causal = true, .window = 1350}));
  }
}

TEST(Attention, WritesAnyFloatTypeWithAnyStrides) {
  const Problem problem{2, 1, 3, 20, 8, 5};
  const Matrix mask = Matrix::random(DType::kFloat32, 3, 20);
  const AttentionOptions options{.mask = mask.view(), .is_causal = true};
  for (const DType type : kFloats) {
    const Matrix columns(type, 5, 6);
    View out = columns.view().transposed().slice_rows(0, 3);
    out.groups = 2;
    out.group_stride = out.row_stride;
    out.row_stride *= 2;
    attention(heads_of(problem.q, 2), problem.k.view(), problem.v.view(), out, options);
    EXPECT_TRUE(problem.expected(options).matches(columns.view().transposed()));
  }
}

TEST(Attention, AQueryThatSeesNoKeyGivesZeros) {
  EXPECT_TRUE((Problem{2, 1, 3, 0, 4, 4}.holds({})));
  EXPECT_TRUE((Problem{2, 2, 9, 4, 4, 4}.holds({.is_causal = true})));
}

TEST(Attention, ANanScoreShowsOnlyWhereItIsSeen) {
  const Problem problem{1, 1, 3, 3, 4, 1};
  problem.k.set_bits(2, 0, 0x7fc00000);
  const std::vector<double> out = values_of(problem.run({.is_causal = true}));
  EXPECT_TRUE(std::isfinite(out[0]) && std::isfinite(out[1]) && std::isnan(out[2]));
}

TEST(Attention, RefusesWhatDoesNotFit) {
  EXPECT_THROW((Problem{3, 2, 1, 1, 4, 4}.run({})), ValueError);
  const Problem problem{2, 1, 3, 3, 4, 4};
  EXPECT_THROW(problem.run({.window = 0}), ValueError);
  EXPECT_THROW(problem.run({.mask = problem.k.view()}), ValueError);
  EXPECT_THROW(problem.run({.sinks = Matrix(DType::kInt32, 1, 2).view()}), TypeError);
  const View q = heads_of(problem.q, 2);
  EXPECT_THROW(attention(q, problem.k.view(), problem.v.view(), q), ValueError);
}

}  // namespace
}  // namespace cubemm::test
