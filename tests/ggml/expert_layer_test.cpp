// Expert layers as llama.cpp builds them, beside ggml's own results.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph.hpp"

namespace cubemm::test {
namespace {

constexpr int64_t kHidden = 96, kInner = 64, kExperts = 5;
/// Both sides round activations to int8, each in its own way.
constexpr double kRounding = 0.02;

enum class GateKind : uint8_t { kSwiGlu, kClamped, kGptOss, kGeGlu, kMerged, kSquaredRelu, kReGlu };

struct Design {
  GateKind gate = GateKind::kSwiGlu;
  ggml_type type = GGML_TYPE_MXFP4;
  bool has_bias = false;
  int64_t top_k = 3;
  std::vector<int32_t> ids{0, 4, 2, 1, 2, 3, 4, 0, 1, 3, 1, 0};
  bool shows_inner = false;
};

struct Layer : Graph {
  Layer(const Design& design, ggml_backend_dev_t device) : Graph(device) {
    ggml_context* c = context();
    const int64_t tokens = std::ssize(design.ids) / design.top_k;
    ggml_tensor* chosen = ids(design.ids, design.top_k);
    const auto project = [&](ggml_tensor* input, int64_t n) {
      ggml_tensor* sums =
          ggml_mul_mat_id(c, weights(design.type, input->ne[0], n, kExperts), input, chosen);
      return design.has_bias ? ggml_add_id(c, sums, values(n, kExperts), chosen) : sums;
    };
    // Results of nodes, so that the layer's own result may be given their memory.
    ggml_tensor* shares = ggml_scale(c, values(1, design.top_k, tokens), 0.5);
    ggml_tensor* x = ggml_scale(c, values(kHidden, 1, tokens), 2);
    ggml_tensor* gate = project(x, design.gate == GateKind::kMerged ? 2 * kInner : kInner);
    const auto half = [&](int64_t index) {
      return ggml_view_3d(c, gate, kInner, design.top_k, tokens, gate->nb[1], gate->nb[2],
                          index * kInner * sizeof(float));
    };
    const auto up = [&] { return project(x, kInner); };
    const std::function<ggml_tensor*()> gates[]{
        [&] { return ggml_swiglu_split(c, gate, up()); },
        [&] { return ggml_swiglu_clamp(c, gate, up(), 2); },
        [&] { return ggml_swiglu_oai(c, gate, up(), 1.702F, 3); },
        [&] { return ggml_geglu_split(c, gate, up()); },
        [&] { return ggml_swiglu_split(c, half(0), half(1)); },
        [&] { return ggml_sqr(c, ggml_relu(c, gate)); },
        [&] { return ggml_reglu_split(c, gate, up()); }};
    inner = gates[static_cast<int>(design.gate)]();
    if (design.shows_inner) ggml_set_output(inner);
    slots = ggml_mul(c, project(inner, kHidden), shares);
    for (int64_t slot = 0; slot < design.top_k; ++slot) {
      ggml_tensor* part =
          ggml_view_2d(c, slots, kHidden, tokens, slots->nb[2], slot * slots->nb[1]);
      out = slot == 0 ? part : ggml_add(c, out, part);
    }
    if (design.top_k == 1) out = ggml_cont(c, out);
    schedule({shares, x, out},
             device == cpu_device() ? std::vector<ggml_backend_dev_t>() : std::vector{device});
  }

  /// Computes, and says whether that left the last of the weighted slots unwritten.
  bool computes_fused() {
    constexpr float kMark = 12345;
    const size_t last = ggml_nbytes(slots) - sizeof kMark;
    ggml_backend_tensor_set(slots, &kMark, last, sizeof kMark);
    EXPECT_EQ(compute(), GGML_STATUS_SUCCESS);
    return floats_of(slots).back() == kMark;
  }

  ggml_tensor* inner = nullptr;
  ggml_tensor* slots = nullptr;
  ggml_tensor* out = nullptr;
};

void expect_stock_results(const Design& design, bool is_fused) {
  Layer ours(design, plugin_device());
  Layer stock(design, cpu_device());
  EXPECT_EQ(ours.computes_fused(), is_fused);
  EXPECT_FALSE(stock.computes_fused());
  EXPECT_LT(distance(ours.out, stock.out), kRounding);
  if (design.shows_inner) {
    EXPECT_LT(distance(ours.inner, stock.inner), kRounding);
  }
}

void expect_every_gate_fused() {
  for (int gate = 0; gate < static_cast<int>(GateKind::kReGlu); ++gate) {
    for (const ggml_type type : {GGML_TYPE_MXFP4, GGML_TYPE_Q8_0, GGML_TYPE_BF16, GGML_TYPE_F32}) {
      for (const bool has_bias : {false, true}) {
        SCOPED_TRACE(testing::Message() << gate << ' ' << ggml_type_name(type) << ' ' << has_bias);
        expect_stock_results({static_cast<GateKind>(gate), type, has_bias}, /*is_fused=*/true);
      }
    }
  }
}

TEST(ExpertLayer, EveryGateIsFusedWithPackedWeights) { expect_every_gate_fused(); }

TEST(ExpertLayer, EveryGateIsFusedInPlace) {
  setenv("CUBEMM_GGML_WEIGHTS", "in-place", 1);
  expect_every_gate_fused();
}

TEST(ExpertLayer, MayHaveOneSlotOrSkipSome) {
  expect_stock_results({.top_k = 1}, /*is_fused=*/true);
  for (const bool shows_inner : {false, true}) {
    expect_stock_results(
        {.has_bias = true, .ids = {0, -1, 2, -1, -1, -1, 1, 3, 4}, .shows_inner = shows_inner},
        !shows_inner);
  }
}

TEST(ExpertLayer, AnUnknownGateRunsAsSeparateNodes) {
  expect_stock_results({.gate = GateKind::kReGlu, .has_bias = true}, /*is_fused=*/false);
}

TEST(ExpertLayer, ACallbackSeesTheValuesThatItAsksFor) {
  const auto inner_seen_on = [](ggml_backend_dev_t device) {
    Layer layer({}, device);
    std::vector<float> seen;
    const auto callback = [](ggml_tensor* node, bool is_asking, void* to) {
      if (!is_asking) *static_cast<std::vector<float>*>(to) = floats_of(node);
      return node->op == GGML_OP_GLU;
    };
    ggml_backend_sched_set_eval_callback(layer.scheduler(), callback, &seen);
    EXPECT_EQ(layer.compute(), GGML_STATUS_SUCCESS);
    return seen;
  };
  const std::vector<float> ours = inner_seen_on(plugin_device()),
                           stock = inner_seen_on(cpu_device());
  ASSERT_EQ(ours.size(), 12 * kInner);
  for (size_t i = 0; i < ours.size(); ++i) {
    ASSERT_NEAR(ours[i], stock[i], kRounding * std::ranges::max(stock));
  }
}

TEST(ExpertLayer, ABadIdIsAnErrorStatus) {
  for (const bool shows_inner : {false, true}) {
    for (const int32_t id : {-2, 5}) {
      Layer layer({.ids = {0, id, 1}, .shows_inner = shows_inner}, plugin_device());
      EXPECT_EQ(layer.compute(), GGML_STATUS_FAILED);
    }
  }
}

}  // namespace
}  // namespace cubemm::test
