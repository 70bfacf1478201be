#include <numbers>

#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

constexpr int64_t kExperts = 2;
constexpr int64_t kHidden = 40;
constexpr int64_t kInner = 21;
constexpr int64_t kTokens = 3;
constexpr int64_t kTopK = 2;
constexpr float kLimit = 3;

double gated(Gating gating, std::span<const double> sums, int64_t index) {
  if (gating == Gating::kSquaredRelu) return std::pow(std::max(sums[index], 0.0), 2);
  const bool alternates = gating == Gating::kGptOss;
  const double gate = std::min<double>(sums[alternates ? 2 * index : index], kLimit);
  const double up =
      std::clamp<double>(sums[alternates ? 2 * index + 1 : kInner + index], -kLimit, kLimit);
  if (alternates) return gate / (1 + std::exp(-1.702 * gate)) * (up + 1);
  if (gating == Gating::kSwiGlu) return gate / (1 + std::exp(-gate)) * up;
  const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate);
  return gate * (1 + std::tanh(inner)) / 2 * up;
}

class Moe : public testing::Test {
 protected:
  static std::vector<Operand> experts_of(const Operand& all) {
    const int64_t rows = all.rows() / kExperts;
    return {all.slice_rows(0, rows), all.slice_rows(rows, rows)};
  }

  /// Each expert's gate rows, or its up rows.
  static std::vector<Operand> half_of(const Operand& all, int half) {
    return {all.slice_rows(half * kInner, kInner), all.slice_rows((2 + half) * kInner, kInner)};
  }
  ConstView half_of_bias(int half) const {
    return gate_up_bias.view().slice(0, half * kInner, kExperts, kInner);
  }

  void expect_definition(const MoE& layer, Gating gating) const {
    for_each_isa([&] {
      const Matrix y(DType::kFloat32, kTokens, kHidden);
      layer(x, ids, view(shares.data(), kTokens, kTopK), y.view());
      EXPECT_TRUE(definition(gating).matches(y.view()));
    });
  }

  Expected definition(Gating gating) const {
    Expected expected;
    expected.cols = kHidden;
    expected.values.resize(kTokens * kHidden);
    expected.bounds.resize(kTokens * kHidden, 1e-3);
    for (int64_t slot = 0; slot < kTokens * kTopK; ++slot) {
      const int64_t token = slot / kTopK;
      const int64_t expert = ids[slot];
      if (expert >= kExperts) continue;
      const Expected sums(Operand(x).slice_rows(token, 1), experts_of(gate_up)[expert],
                          gate_up_bias.view().slice_rows(expert, 1));
      std::vector<double> inner(kInner);
      for (int64_t i = 0; i < kInner; ++i) inner[i] = gated(gating, sums.values, i);
      const Expected output(inner, 1, experts_of(down)[expert],
                            down_bias.view().slice_rows(expert, 1));
      for (int64_t i = 0; i < kHidden; ++i) {
        expected.values[token * kHidden + i] += shares[slot] * output.values[i];
      }
    }
    return expected;
  }

  Matrix x = Matrix::random(DType::kFloat32, kTokens, kHidden);
  Matrix gate_up = Matrix::random(DType::kE2M1, kExperts * 2 * kInner, kHidden);
  Matrix down = Matrix::random(DType::kBFloat16, kExperts* kHidden, kInner);
  Matrix gate_up_bias = Matrix::random(DType::kFloat16, kExperts, 2 * kInner);
  Matrix down_bias = Matrix::random(DType::kFloat32, kExperts, kHidden);
  std::vector<int64_t> ids{1, 0, 1, 1, kExperts, 0};
  std::vector<float> shares{0.5F, 0.25F, 1, -2, NAN, 0.75F};
};

TEST_F(Moe, MatchesItsDefinition) {
  for (const Gating gating : {Gating::kSwiGlu, Gating::kGptOss, Gating::kGeGlu}) {
    for (const Operand& weights : {Operand(gate_up), Operand(pack(gate_up))}) {
      expect_definition(MoE(experts_of(weights), experts_of(down),
                            {gating, kLimit, gate_up_bias.view(), down_bias.view()}),
                        gating);
    }
  }
}

TEST_F(Moe, TakesGateAndUpApart) {
  const MoeOptions options{.limit = kLimit,
                           .down_bias = down_bias.view(),
                           .gate_bias = half_of_bias(0),
                           .up_bias = half_of_bias(1)};
  expect_definition(
      MoE(half_of(pack(gate_up), 0), half_of(pack(gate_up), 1), experts_of(down), options),
      Gating::kSwiGlu);
  EXPECT_THROW(MoE(half_of(gate_up, 0), half_of(pack(gate_up), 1), experts_of(down)), TypeError);
  EXPECT_THROW(MoE(experts_of(gate_up), experts_of(down), options), ValueError);
}

TEST_F(Moe, SquaredReluHasNoGate) {
  expect_definition(MoE(half_of(gate_up, 0), experts_of(down),
                        {Gating::kSquaredRelu, {}, half_of_bias(0), down_bias.view()}),
                    Gating::kSquaredRelu);
}

TEST_F(Moe, RefusesBadRoutingBeforeWriting) {
  const MoE layer(experts_of(gate_up), experts_of(down));
  const Matrix y(DType::kFloat32, kTokens, kHidden);
  const ConstView weights = view(shares.data(), kTokens, kTopK);
  EXPECT_THROW(layer(x, std::span(ids).first(5), weights, y.view()), ValueError);
  ids.back() = -1;
  EXPECT_THROW(layer(x, ids, weights, y.view()), ValueError);
  EXPECT_TRUE(y == Matrix(DType::kFloat32, kTokens, kHidden));
}

TEST_F(Moe, RefusesAnOutputOverItsIds) {
  ids.resize(kTokens * kHidden);
  EXPECT_THROW(MoE(experts_of(gate_up), experts_of(down))(
                   x, std::span(ids).first(kTokens * kTopK), view(shares.data(), kTokens, kTopK),
                   view(ids.data(), DType::kFloat32, 1, kTokens, kHidden)),
               ValueError);
}

TEST(ExpertWeights, KeepTemporaries) {
  const std::vector<float> ones(128, 1);
  const std::vector<float> zeros(ones.size());
  const MoE layer(pack(view(ones.data(), 4, 32)), quantize(view(ones.data(), 32, 2), DType::kE2M1),
                  {.limit = 20});
  // These would reuse freed memory.
  const PackedWeights packed = pack(view(zeros.data(), 4, 32));
  const MxTensor quantized = quantize(view(zeros.data(), 32, 2), DType::kE2M1);
  std::vector<float> out(32);
  layer(view(ones.data(), 1, 32), std::array<int64_t, 1>{0}, view(ones.data(), 1, 1),
        view(out.data(), 1, 32));
  EXPECT_EQ(out, std::vector<float>(32, 2 * 20 * 20));
}

}  // namespace
}  // namespace cubemm::test
