// Sends five tokens through three MXFP4 experts, one of which gets none.
#include <cstdio>
#include <cubemm/cubemm.hpp>
#include <vector>

int main() {
  constexpr int64_t kExperts = 3;
  constexpr int64_t kTokens = 5;
  constexpr int64_t kN = 48;
  constexpr int64_t kK = 64;

  // Every weight of expert e is e + 1, which MXFP4 holds exactly.
  std::vector<float> dense;
  for (const float value : {1.0F, 2.0F, 3.0F}) dense.insert(dense.end(), kN * kK, value);
  const cubemm::PackedWeights weights = cubemm::pack(
      cubemm::quantize(cubemm::view(dense.data(), kExperts, kN, kK), cubemm::DType::kE2M1));

  const std::vector<float> x(kTokens * kK, 0.5F);
  const std::vector<int64_t> ends{2, 2, 5};  // the row at which each expert's tokens end
  std::vector<float> y(kTokens * kN);
  cubemm::grouped_linear(cubemm::view(x.data(), kTokens, kK), weights, ends,
                         cubemm::view(y.data(), kTokens, kN));

  std::printf("first token: %g, last token: %g\n", y.front(), y.back());
  return y.front() == 32 && y.back() == 96 ? 0 : 1;
}
