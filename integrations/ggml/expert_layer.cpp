#include "expert_layer.hpp"

#include <ggml-impl.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "buffers.hpp"
#include "products.hpp"
#include "tensors.hpp"

namespace cubemm::ggml {

namespace {

using Node = const ggml_tensor*;

bool is_relu(const ggml_tensor& node) {
  return node.op == GGML_OP_UNARY && ggml_get_unary_op(&node) == GGML_UNARY_OP_RELU;
}

/// Whether the node is one of our expert products, or leads back to one through a layer's nodes.
bool follows_experts(const ggml_tensor& node) {
  if (node.op == GGML_OP_MUL_MAT_ID) return takes_product(node);
  return node.op == GGML_OP_VIEW ? follows_experts(*node.src[0]) : is_part_of_expert_layer(node);
}

struct Projection {
  Node product = nullptr;
  Node bias = nullptr;

  Operand weights() const { return weights_of(*product->src[0]); }
  std::optional<ConstView> bias_view() const {
    return bias != nullptr ? std::optional<ConstView>(matrix_of(*bias)) : std::nullopt;
  }
};

/// A layer, matched from its last node backwards. Each `take` notes the nodes that it passes.
struct Layer {
  bool match(Node last) {
    out = last;
    const Node slots = take_sum(last);
    if (slots == nullptr || !take(slots, GGML_OP_MUL)) return false;
    router_weights = slots->src[1];
    if (!take_projection(slots->src[0], down) || !take_gate(down.product->src[1])) return false;
    x = first.product->src[1];
    const auto shares_inputs = [&](const Projection& other) {
      return other.product->src[1] == x && other.product->src[2] == ids() &&
             other.product->src[0]->ne[2] == experts();
    };
    const int64_t* shares = router_weights->ne;
    return shares_inputs(first) && (up.product == nullptr || shares_inputs(up)) && x->ne[1] == 1 &&
           x->ne[0] == out->ne[0] && down.product->src[1]->ne[1] == ids()->ne[0] &&
           router_weights->type == GGML_TYPE_F32 && shares[0] == 1 && shares[1] == ids()->ne[0] &&
           shares[2] == x->ne[2] && ggml_is_contiguous(out);
  }

  Node ids() const { return down.product->src[2]; }
  int64_t experts() const { return down.product->src[0]->ne[2]; }

  std::vector<Node> nodes;
  Node x = nullptr;
  Node router_weights = nullptr;
  Node out = nullptr;
  Projection first;  // the gate, or gate and up together, or up where there is no gate
  Projection up;
  Projection down;
  MoeOptions options;

 private:
  bool take(Node node, ggml_op op) {
    if (node == nullptr || node->op != op) return false;
    nodes.push_back(node);
    return true;
  }

  /// Returns the tensor whose slots `sum` adds up, each once and in order.
  Node take_sum(Node sum) {
    std::vector<Node> views;
    if (take(sum, GGML_OP_CONT)) sum = sum->src[0];
    for (; take(sum, GGML_OP_ADD); sum = sum->src[0]) views.insert(views.begin(), sum->src[1]);
    views.insert(views.begin(), sum);
    const Node slots = sum->src[0];
    if (slots == nullptr || slots->ne[1] != std::ssize(views)) return nullptr;
    for (size_t slot = 0; slot < views.size(); ++slot) {
      const Node view = views[slot];
      if (!take(view, GGML_OP_VIEW) || view->src[0] != slots || view->ne[0] != slots->ne[0] ||
          ggml_nrows(view) != slots->ne[2] || view->ne[1] != slots->ne[2] ||
          view->nb[1] != slots->nb[2] || view->view_offs != slot * slots->nb[1]) {
        return nullptr;
      }
    }
    return ggml_are_same_shape(out, sum) ? slots : nullptr;
  }

  bool take_projection(Node node, Projection& projection) {
    if (take(node, GGML_OP_ADD_ID)) {
      const Node product = node->src[0];
      projection.bias = node->src[1];
      if (product->op != GGML_OP_MUL_MAT_ID || node->src[2] != product->src[2] ||
          projection.bias->ne[1] != product->src[0]->ne[2]) {
        return false;
      }
      node = product;
    }
    projection.product = node;
    return take(node, GGML_OP_MUL_MAT_ID) && takes_product(*node);
  }

  bool take_gate(Node inner) {
    if (take(inner, GGML_OP_SQR)) {
      options.gating = Gating::kSquaredRelu;
      const Node relu = inner->src[0];
      return is_relu(*relu) && take(relu, GGML_OP_UNARY) && take_projection(relu->src[0], first);
    }
    const bool is_swapped = ggml_get_op_params_i32(inner, 1) != 0;
    if (!take(inner, GGML_OP_GLU) || inner->src[1] == nullptr || is_swapped) return false;
    if (!set_gating(*inner)) return false;
    const Node gate = inner->src[0];
    if (gate->op == GGML_OP_VIEW) return take_halves(gate, inner->src[1]);
    return take_projection(gate, first) && take_projection(inner->src[1], up) &&
           first.product->src[0]->type == up.product->src[0]->type &&
           is_packed(*first.product->src[0]) == is_packed(*up.product->src[0]);
  }

  bool take_halves(Node gate, Node up_half) {
    const Node both = gate->src[0];
    const auto take_half = [&](Node half, int64_t index) {
      return take(half, GGML_OP_VIEW) && half->src[0] == both && 2 * half->ne[0] == both->ne[0] &&
             half->nb[1] == both->nb[1] && half->nb[2] == both->nb[2] &&
             half->view_offs == index * half->ne[0] * both->nb[0];
    };
    // Merged rows would be read as alternating for gpt-oss's gate.
    return options.gating != Gating::kGptOss && take_half(gate, 0) && take_half(up_half, 1) &&
           take_projection(both, first);
  }

  bool set_gating(const ggml_tensor& glu) {
    const float slope = ggml_get_op_params_f32(&glu, 2);
    const float limit = ggml_get_op_params_f32(&glu, 3);
    switch (ggml_get_glu_op(&glu)) {
      case GGML_GLU_OP_SWIGLU:
        return true;
      case GGML_GLU_OP_GEGLU:
        options.gating = Gating::kGeGlu;
        return true;
      case GGML_GLU_OP_SWIGLU_CLAMP:
        options.limit = limit;
        return limit > 0;
      case GGML_GLU_OP_SWIGLU_OAI:
        options.gating = Gating::kGptOss;
        options.limit = limit;
        return limit > 0 && slope == kGptOssSlope;
      default:
        return false;
    }
  }
};

/// The index of the node that would end a layer: the last ADD of slots after the first MUL.
int find_last_node(const ggml_cgraph& graph, int first) {
  int last = first;
  const auto is_next = [&](auto holds) {
    return last + 1 < graph.n_nodes && holds(*graph.nodes[last + 1]);
  };
  while (is_next([&](const ggml_tensor&) { return graph.nodes[last]->op != GGML_OP_MUL; })) ++last;
  const Node slots = graph.nodes[last];
  const auto is_slot = [&](Node node) { return node->op == GGML_OP_VIEW && node->src[0] == slots; };
  while (is_next([&](const ggml_tensor& node) {
    return is_slot(&node) || (node.op == GGML_OP_ADD && is_slot(node.src[1])) ||
           (node.op == GGML_OP_CONT && is_slot(node.src[0]));
  })) {
    ++last;
  }
  return last;
}

/// Whether nodes `first` to `last` do the layer and nothing else, and only its result is read.
bool is_closed(const ggml_cgraph& graph, int first, int last, const Layer& layer) {
  size_t found = 0;
  for (int index = first; index <= last; ++index) {
    const Node node = graph.nodes[index];
    if (std::ranges::find(layer.nodes, node) == layer.nodes.end()) {
      if (!ggml_op_is_empty(node->op)) return false;
      continue;
    }
    ++found;
    int64_t uses = 0;
    for (const Node user : layer.nodes) uses += std::ranges::count(user->src, node);
    const bool is_read_elsewhere = (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 ||
                                   uses != ggml_node_get_use_count(&graph, index);
    if ((node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0 || (index < last && is_read_elsewhere)) {
      return false;
    }
  }
  return found == layer.nodes.size();
}

MoE make_moe(const Layer& layer) {
  MoeOptions options = layer.options;
  options.down_bias = layer.down.bias_view();
  options.activations = rounding_of(*layer.down.product);
  for (const Node product : {layer.first.product, layer.up.product}) {
    if (product != nullptr && !rounding_of(*product)) options.activations.reset();
  }
  if (layer.up.product == nullptr) {
    options.gate_up_bias = layer.first.bias_view();
    return {layer.first.weights(), layer.down.weights(), options};
  }
  options.gate_bias = layer.first.bias_view();
  options.up_bias = layer.up.bias_view();
  return {layer.first.weights(), layer.up.weights(), layer.down.weights(), options};
}

bool share_memory(const ggml_tensor& a, const ggml_tensor& b) {
  const auto start = [](const ggml_tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data);
  };
  return start(a) < start(b) + ggml_nbytes(&b) && start(b) < start(a) + ggml_nbytes(&a);
}

void run(const Layer& layer, const Context& context) {
  const ggml_tensor& shares = *layer.router_weights;
  View weights = matrix_of(shares, /*row_axis=*/2);
  weights.cols = shares.ne[1];
  weights.col_stride = static_cast<int64_t>(shares.nb[1]);
  const View x = matrix_of(*layer.x, /*row_axis=*/2);
  View out = matrix_of(*layer.out);

  // ggml may give the result the memory of inputs that separate nodes would have finished with.
  const bool is_aside =
      share_memory(*layer.out, shares) || (share_memory(*layer.out, *layer.x) && out != x);
  const Buffer aside(is_aside ? static_cast<int64_t>(ggml_nbytes(layer.out)) : 0);
  if (is_aside) out.data = aside.data();
  make_moe(layer)(x, expert_ids(*layer.ids(), layer.experts()), weights, out, context);
  if (is_aside) std::memcpy(layer.out->data, out.data, ggml_nbytes(layer.out));
}

}  // namespace

bool is_part_of_expert_layer(const ggml_tensor& node) {
  if (node.type != GGML_TYPE_F32) return false;
  switch (node.op) {
    case GGML_OP_ADD_ID:
    case GGML_OP_MUL:
      return node.src[0]->op != GGML_OP_ADD && follows_experts(*node.src[0]);
    case GGML_OP_GLU:
    case GGML_OP_SQR:
      return follows_experts(*node.src[0]);
    case GGML_OP_UNARY:
      return is_relu(node) && follows_experts(*node.src[0]);
    case GGML_OP_ADD:
      return node.src[1]->op == GGML_OP_VIEW && follows_experts(*node.src[1]);
    case GGML_OP_CONT:
      return node.src[0]->op == GGML_OP_VIEW && follows_experts(*node.src[0]);
    default:
      return false;
  }
}

int compute_expert_layer(const ggml_cgraph& graph, int first, const Context& context) {
  const int last = find_last_node(graph, first);
  Layer layer;
  if (!layer.match(graph.nodes[last]) || !is_closed(graph, first, last, layer)) return 0;
  run(layer, context);
  return last + 1 - first;
}

}  // namespace cubemm::ggml
