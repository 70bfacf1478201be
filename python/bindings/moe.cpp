#include "cubemm/ops/moe.hpp"

#include <memory>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "library_call.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

Gating parse_gating(nb::handle activation) {
  constexpr std::array kGatings{Gating::kSwiGlu, Gating::kGptOss};
  return kGatings.at(parse_word("activation", activation, {"swiglu", "gpt_oss"}));
}

ExpertWeights experts_of(const ImportedGroups& imported) {
  if (imported.is_list) return imported.operands;
  return imported.operands.front();
}

/// The layer's arguments, in the order of cubemm.MoE's tuple, imported and checked.
struct ImportedLayer {
  explicit ImportedLayer(const nb::tuple& arguments)
      : gate_up("gate_up", arguments[0]),
        down("down", arguments[1]),
        gate_up_bias("gate_up_bias", arguments[2], gate_up.shape.without_last()),
        down_bias("down_bias", arguments[3], down.shape.without_last()),
        moe(experts_of(gate_up), experts_of(down),
            {parse_gating(arguments[4]), nb::cast<std::optional<float>>(arguments[5]),
             gate_up_bias.view(), down_bias.view(), parse_activations(arguments[6])}) {}

  ImportedGroups gate_up;
  ImportedGroups down;
  Bias gate_up_bias;
  Bias down_bias;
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
    const bool is_current =
        layer->gate_up.is_current("gate_up", arguments_[0], ids) &&
        layer->down.is_current("down", arguments_[1], ids) &&
        Bias("gate_up_bias", arguments_[2], layer->gate_up.shape.without_last()).view() ==
            layer->gate_up_bias.view() &&
        Bias("down_bias", arguments_[3], layer->down.shape.without_last()).view() ==
            layer->down_bias.view();
    if (is_current) return layer;
    layer = std::make_shared<ImportedLayer>(arguments_);
    imported_ = layer;
    return layer;
  }

  /// Tells Python's collector of each reference that a layer holds, so that it can free cycles.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Layer& layer = *nb::inst_ptr<Layer>(self);
    const ImportedLayer& imported = *layer.imported_;
    Py_VISIT(layer.arguments_.ptr());
    Py_VISIT(imported.gate_up_bias.owner().ptr());
    Py_VISIT(imported.down_bias.owner().ptr());
    for (const ImportedGroups* groups : {&imported.gate_up, &imported.down}) {
      for (const auto& [data, scales] : groups->owners) {
        Py_VISIT(data.ptr());
        Py_VISIT(scales.ptr());
      }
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
  call_library([&] { imported->moe(x.operand, ids, weights, rows); });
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
