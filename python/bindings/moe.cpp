#include "cubemm/ops/moe.hpp"

#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "library_call.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

/// The places in cubemm.MoE's tuple, which is also its stored form. The last two are there only
/// when gate and up are apart, and then the first weights and their bias are the gate's.
constexpr size_t kFirst = 0, kDown = 1, kFirstBias = 2, kDownBias = 3;
constexpr size_t kActivation = 4, kLimit = 5, kActivations = 6;
constexpr size_t kUp = 7, kUpBias = 8;

Gating parse_gating(nb::handle activation) {
  constexpr std::array kGatings{Gating::kSwiGlu, Gating::kGptOss, Gating::kGeGlu,
                                Gating::kSquaredRelu};
  return kGatings.at(parse_word("activation", activation, {"swiglu", "gpt_oss", "geglu", "relu2"}));
}

/// One weight of every expert, and its bias. The layer's tuple keeps the two objects alive.
class Projection {
 public:
  Projection(const char* name, nb::handle weights, const char* bias_name, nb::handle bias)
      : name_(name),
        bias_name_(bias_name),
        weights_object_(weights),
        bias_object_(bias),
        weights_(name, weights),
        bias_(import_bias()) {}

  ExpertWeights weights() const {
    if (weights_.is_list) return weights_.operands;
    return weights_.operands.front();
  }
  const std::optional<ConstView>& bias() const { return bias_.view(); }

  bool is_current(std::span<const int64_t> ids) const {
    return weights_.is_current(name_, weights_object_, ids) && import_bias().view() == bias();
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(bias_.owner().ptr());
    for (const auto& [data, scales] : weights_.owners) {
      Py_VISIT(data.ptr());
      Py_VISIT(scales.ptr());
    }
    return 0;
  }

 private:
  Bias import_bias() const { return {bias_name_, bias_object_, weights_.shape.without_last()}; }

  const char* name_;
  const char* bias_name_;
  nb::handle weights_object_;
  nb::handle bias_object_;
  ImportedGroups weights_;
  Bias bias_;
};

/// gate_up and down; or gate, up and down.
std::vector<Projection> import_projections(const nb::tuple& arguments) {
  std::vector<Projection> projections;
  projections.reserve(3);
  const auto add = [&](const char* name, size_t weights, const char* bias_name, size_t bias) {
    projections.emplace_back(name, arguments[weights], bias_name, arguments[bias]);
  };
  if (arguments.size() > kUpBias) {
    add("gate", kFirst, "gate_bias", kFirstBias);
    add("up", kUp, "up_bias", kUpBias);
  } else {
    add("gate_up", kFirst, "gate_up_bias", kFirstBias);
  }
  add("down", kDown, "down_bias", kDownBias);
  return projections;
}

MoE make_moe(const nb::tuple& arguments, std::span<const Projection> projections) {
  const Projection& first = projections.front();
  const Projection& down = projections.back();
  MoeOptions options{.gating = parse_gating(arguments[kActivation]),
                     .limit = nb::cast<std::optional<float>>(arguments[kLimit]),
                     .down_bias = down.bias(),
                     .activations = parse_activations(arguments[kActivations])};
  if (projections.size() == 2) {
    options.gate_up_bias = first.bias();
    return {first.weights(), down.weights(), options};
  }
  const Projection& up = projections[1];
  options.gate_bias = first.bias();
  options.up_bias = up.bias();
  return {first.weights(), up.weights(), down.weights(), options};
}

/// The layer's arguments, imported and checked.
struct ImportedLayer {
  explicit ImportedLayer(const nb::tuple& arguments)
      : projections(import_projections(arguments)), moe(make_moe(arguments, projections)) {}

  std::vector<Projection> projections;
  MoE moe;
};

/// Imports the weights once. PyTorch may move a tensor's storage later, so each call looks again at
/// the arrays that it is about to read, and at no others.
class Layer {
 public:
  explicit Layer(nb::tuple arguments)
      : arguments_(std::move(arguments)), imported_(std::make_shared<ImportedLayer>(arguments_)) {}

  /// Shared, since another thread may import the layer again while this one has released the GIL.
  std::shared_ptr<const ImportedLayer> for_experts(std::span<const int64_t> ids) {
    std::shared_ptr<const ImportedLayer> layer = imported_;
    const auto is_current = [&](const Projection& part) { return part.is_current(ids); };
    if (std::ranges::all_of(layer->projections, is_current)) return layer;
    layer = std::make_shared<ImportedLayer>(arguments_);
    imported_ = layer;
    return layer;
  }

  /// Tells Python's collector of each reference that a layer holds, so that it can free cycles.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Layer& layer = *nb::inst_ptr<Layer>(self);
    Py_VISIT(layer.arguments_.ptr());
    for (const Projection& projection : layer.imported_->projections) {
      if (const int stop = projection.traverse(visit, arg)) return stop;
    }
    return 0;
  }

 private:
  nb::tuple arguments_;
  std::shared_ptr<const ImportedLayer> imported_;
};

nb::object call_moe(Layer& layer, nb::handle x_object, nb::handle expert_ids,
                    nb::handle expert_weights, TypeName out_dtype, nb::handle out) {
  const ImportedOperand x = import_operand("x", x_object, Fold::kRows);
  Array ids_array("expert_ids", expert_ids);
  Array weights_array("expert_weights", expert_weights);
  ids_array.require_rank(x.shape.rank, x.shape.rank);
  ids_array.require_shape(x.shape.with_last(ids_array.shape().last()));
  weights_array.require_shape(ids_array.shape());
  const ConstView weights = weights_array.view(weights_array.float_type(), Fold::kRows);
  const std::vector<int64_t> ids = ids_array.integers();
  const std::shared_ptr<const ImportedLayer> imported = layer.for_experts(ids);
  if (const int64_t hidden = imported->moe.hidden_size(); x.shape.last() != hidden) {
    fail("x has shape ", x.shape.text(), "; expected ", x.shape.with_last(hidden).text());
  }
  Output output(out, out_dtype, x.shape, x.operand.type(), x.library);
  const View rows = output.rows();
  {
    const LibraryCall scope;
    imported->moe(x.operand, ids, weights, rows);
  }
  return output.finish();
}

}  // namespace

void bind_moe(nb::module_& module) {
  const auto any = nb::arg().none();
  static const PyType_Slot kSlots[]{{Py_tp_traverse, reinterpret_cast<void*>(Layer::traverse)}, {}};
  nb::class_<Layer>(module, "MoeLayer", nb::type_slots(kSlots))
      .def(nb::init<nb::tuple>())
      .def("run", call_moe, any, any, any, any, any);
}

}  // namespace cubemm::python
