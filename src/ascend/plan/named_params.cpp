#include "ascend/plan/named_params.hpp"

namespace cubemm::cube {

namespace {

/// Calls `visit(name, field, largest value)`.
template <class Params, class Visit>
void for_each_param(const MatmulProblem& problem, Params& params, const Visit& visit) {
  constexpr int64_t kAny = UINT32_MAX;
  const bool is_dense = !is_mx(problem.a);
  visit("mL1", params.mL1, kAny);
  visit("nL1", params.nL1, kAny);
  if (is_dense) visit("kL1", params.kL1, kAny);
  visit("baseM", params.baseM, kAny);
  visit("baseN", params.baseN, kAny);
  visit("baseK", params.baseK, kAny);
  if (!problem.is_grouped()) {
    visit("mTailCnt", params.mTailCnt, kAny);
    visit("nTailCnt", params.nTailCnt, kAny);
    visit("mBaseTailSplitCnt", params.mBaseTailSplitCnt, kAny);
    visit("nBaseTailSplitCnt", params.nBaseTailSplitCnt, kAny);
    visit("mTailMain", params.mTailMain, kAny);
    visit("nTailMain", params.nTailMain, kAny);
  }
  if (is_dense) {
    visit("isHf32", params.isHf32, 1);
    visit("l1BufferNum", params.l1BufferNum, kMaxL1Stages);
  } else {
    visit("kAL1", params.l1Params.kAL1, kAny);
    visit("kBL1", params.l1Params.kBL1, kAny);
    visit("scaleKL1", params.l1Params.scaleKL1, kAny);
  }
  visit("l0cDB", params.l0cDB, kPingPong);
  if (!problem.is_grouped()) {
    visit("ubDB", params.ubDB, kPingPong);
    visit("l2CacheDisable", params.l2CacheDisable,
          static_cast<int64_t>(L2CacheMode::ALL_L2_CACHE_DISABLE));
    visit("sliceM", params.sliceM, kAny);
    visit("srcNdStride", params.srcNdStride, kAny);
    visit("innerBatch", params.innerBatch, kAny);
    visit("windowLength", params.windowLength, kAny);
  }
  visit("fullLoad", params.full_load, B_FULL_LOAD_MODE);
}

}  // namespace

std::vector<std::pair<std::string, int64_t>> named_params(const MatmulProblem& problem,
                                                          const KernelParams& params) {
  std::vector<std::pair<std::string, int64_t>> named;
  for_each_param(problem, params, [&](const char* name, auto field, int64_t /*largest*/) {
    named.emplace_back(name, static_cast<int64_t>(field));
  });
  return named;
}

void set_param(const MatmulProblem& problem, KernelParams& params, std::string_view name,
               int64_t value) {
  bool is_known = false;
  for_each_param(problem, params, [&]<class T>(std::string_view each, T& field, int64_t largest) {
    if (each != name) return;
    if (value < 0 || value > largest) fail(name, " is ", value, "; expected 0 to ", largest);
    field = static_cast<T>(value);
    is_known = true;
  });
  if (is_known) return;
  std::string names;
  for (const auto& [each, unused] : named_params(problem, params)) names += ' ' + each;
  fail("this problem has no parameter '", name, "'; expected one of", names);
}

}  // namespace cubemm::cube
