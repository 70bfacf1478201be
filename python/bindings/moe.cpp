#include "cubemm/device/moe.hpp"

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

/// The layer's arguments, in the order of cubemm.MoE's tuple.
struct Layer {
  explicit Layer(const nb::tuple& arguments)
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

nb::object call_moe(const nb::tuple& arguments, nb::handle x_object, nb::handle expert_ids,
                    nb::handle expert_weights, TypeName out_dtype, nb::handle out) {
  const Layer layer(arguments);
  const ImportedOperand x = import_operand("x", x_object, Fold::kRows);
  if (x.shape.last() != layer.moe.hidden_size()) {
    fail("x has shape ", x.shape.text(), "; expected ",
         x.shape.with_last(layer.moe.hidden_size()).text());
  }
  Array ids_array("expert_ids", expert_ids);
  Array weights_array("expert_weights", expert_weights);
  ids_array.require_rank(x.shape.rank, x.shape.rank);
  ids_array.require_shape(x.shape.with_last(ids_array.shape().last()));
  weights_array.require_shape(ids_array.shape());
  const ConstView weights = weights_array.view(weights_array.float_type(), Fold::kRows);
  const std::vector<int64_t> ids = ids_array.integers();
  Output output(out, out_dtype, x.shape, x.operand.type(), x.library);
  const View rows = output.rows();
  call_library([&] { layer.moe(x.operand, ids, weights, rows); });
  return output.finish();
}

}  // namespace

void bind_moe(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("check_moe", [](const nb::tuple& arguments) { const Layer layer(arguments); });
  module.def("moe", call_moe, nb::arg(), any, any, any, any, any);
}

}  // namespace cubemm::python
