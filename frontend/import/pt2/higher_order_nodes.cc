// Nodes that hold subgraphs: two wrappers, which are inlined, and control flow.

#include "frit/frontend/import/pt2/nodes.h"

namespace frit::pt2 {
namespace {

const Json& Subgraph(const Node& node, size_t position) {
  return Field(Field(node.input(position), "as_graph"), "graph");
}

Items InputsFrom(Scope& scope, const Node& node, size_t first) {
  Items items;
  for (size_t position = first; position < node.num_inputs(); ++position) {
    for (const Item& item : scope.ResolveAll(node.input(position))) items.push_back(item);
  }
  return items;
}

const Json::array_t& InputsOf(const Json& graph, const Items& items) {
  const Json::array_t& inputs = AsArray(Field(graph, "inputs"));
  Require(inputs.size() == items.size(), "its subgraph takes ", inputs.size(), " inputs, not ",
          items.size());
  return inputs;
}

Items ImportSubgraph(Scope& inner) {
  ImportNodes(inner);
  Items results;
  for (const Json& output : AsArray(Field(inner.graph(), "outputs"))) {
    results.push_back(inner.Resolve(output));
  }
  return results;
}

std::vector<const Json*> OutputsFor(const Node& node, size_t count) {
  std::vector<const Json*> outputs = OutputsOf(node.json);
  // A node with no results records one None.
  Require(count == 0 || outputs.size() == count, "it has ", outputs.size(),
          " outputs, but its subgraph has ", count);
  return outputs;
}

void Inline(Scope& scope, const Node& node, const Json& graph, const Items& items, Modes modes) {
  Scope inner(scope.state(), graph, scope.block(), modes);
  const Json::array_t& inputs = InputsOf(graph, items);
  for (size_t index = 0; index < items.size(); ++index) {
    inner.Define(NameOf(inputs[index]), items[index]);
  }
  const Items results = ImportSubgraph(inner);
  const std::vector<const Json*> outputs = OutputsFor(node, results.size());
  for (size_t index = 0; index < results.size(); ++index) {
    const Item& result = results[index];
    const std::string_view name = NameOf(*outputs[index]);
    if (name.empty()) continue;
    if (result.is_number || result.alias == nullptr) {
      scope.Define(name, result);
      continue;
    }
    scope.DefineView(name, Identity(result.alias->Read()), *result.alias);
  }
}

// The items that exist at run time. A block takes these, and knows the others as numbers.
Values OperandsOf(const Items& items) {
  Values operands;
  for (const Item& item : items) {
    if (item.alias != nullptr) operands.push_back(item.alias->Read());
  }
  return operands;
}

Block* ImportBlock(const Scope& scope, const Node& node, const Json& graph, const Items& items) {
  Block& block = scope.module().NewBlock();
  Scope inner(scope.state(), graph, block, scope.modes());
  const Json::array_t& inputs = InputsOf(graph, items);
  std::vector<const Alias*> block_inputs;
  for (size_t index = 0; index < items.size(); ++index) {
    Item item = items[index];
    const std::string_view name = NameOf(inputs[index]);
    if (item.alias != nullptr) {
      item.alias = &scope.state().aliases.emplace_back(
          block.AddInput(item.alias->type(), std::string(name)), item.alias->layout());
      block_inputs.push_back(item.alias);
    }
    inner.Define(name, item);
  }
  const InsertionScope insertion(block, Location(std::string(node.location)));
  Values results;
  for (const Item& result : ImportSubgraph(inner)) {
    if (result.alias != nullptr || result.is_number) results.push_back(inner.ValueOf(result));
  }
  block.SetResults(std::move(results));
  for (const Alias* input : block_inputs) {
    if (input->was_written()) Unsupported("its subgraph changes a tensor from outside in place");
  }
  return &block;
}

void DefineResults(Scope& scope, const Node& node, const Op& op) {
  size_t next = 0;
  for (const Json* output : OutputsOf(node.json)) {
    if (CaseOf(*output).first == "as_none") continue;
    Require(next < op.results().size(), "it has more outputs than its subgraph");
    const Value result = op.results()[next++];
    if (IsSymbolic(*output)) {
      scope.DefineRunTimeNumber(*output, result);
    } else if (!NameOf(*output).empty()) {
      scope.DefineTensor(NameOf(*output), result);
    }
  }
}

// cond(predicate, true_graph, false_graph, operands)
void ImportCond(Scope& scope, const Node& node) {
  const Item predicate = scope.Resolve(node.input(0));
  const Items items = InputsFrom(scope, node, 3);
  if (predicate.alias == nullptr) {
    return Inline(scope, node, Subgraph(node, predicate.number.Decide() ? 1 : 2), items,
                  scope.modes());
  }
  Block* then_block = ImportBlock(scope, node, Subgraph(node, 1), items);
  Block* else_block = ImportBlock(scope, node, Subgraph(node, 2), items);
  if (SymbolicTypesOf(then_block->results()) != SymbolicTypesOf(else_block->results()) &&
      !scope.state().unsupported.blocks_import()) {
    Unsupported("its branches give different shapes, so the result's shape depends on data");
  }
  DefineResults(scope, node,
                scope.module().Create(
                    GetOp(kIf), {Cast(predicate.alias->Read(), DType::kBool), OperandsOf(items)},
                    {then_block, else_block}));
}

// while_loop(condition_graph, body_graph, carried, invariants)
void ImportWhileLoop(Scope& scope, const Node& node) {
  Items items = scope.ResolveAll(node.input(2));
  for (Item& item : items) {
    if (item.alias != nullptr) continue;
    item.alias = &scope.state().aliases.emplace_back(scope.ValueOf(item), Layout());
  }
  const Values carried = OperandsOf(items);
  const Items invariants = InputsFrom(scope, node, 3);
  items.insert(items.end(), invariants.begin(), invariants.end());
  DefineResults(scope, node,
                scope.module().Create(GetOp(kLoop), {carried, OperandsOf(invariants)},
                                      {ImportBlock(scope, node, Subgraph(node, 0), items),
                                       ImportBlock(scope, node, Subgraph(node, 1), items)}));
}

// with_effects(token, op, arguments...), whose first result is the next token.
void ImportEffect(Scope& scope, const Node& node) {
  const std::string name = CanonicalOpName(AsString(CaseOf(node.input(1)).second));
  if (name != "aten._linalg_check_errors.default") Unsupported("it calls ", name);
  scope.module().Create(GetOp(name), {scope.ValueOf(scope.Resolve(node.input(2))), "", false});
  scope.Define(NameOf(*OutputsOf(node.json).at(0)), {});
}

bool Flag(const Node& node, size_t position) { return AsBool(CaseOf(node.input(position)).second); }

}  // namespace

void ImportHigherOrderNode(Scope& scope, const Node& node) {
  if (node.target == "higher_order.wrap_with_set_grad_enabled") {
    // (enabled, graph, operands...)
    Inline(scope, node, Subgraph(node, 1), InputsFrom(scope, node, 2),
           {scope.modes().is_autocast, Flag(node, 0), scope.modes().turns_autocast_off});
  } else if (node.target == "higher_order.wrap_with_autocast") {
    // (device, dtype, enabled, cache_enabled, graph, operands...)
    Inline(scope, node, Subgraph(node, 4), InputsFrom(scope, node, 5),
           {scope.modes().is_autocast || Flag(node, 2), scope.modes().is_recorded, !Flag(node, 2)});
  } else if (node.target == "higher_order.with_effects") {
    ImportEffect(scope, node);
  } else if (node.target == "higher_order.cond") {
    ImportCond(scope, node);
  } else if (node.target == "higher_order.while_loop") {
    ImportWhileLoop(scope, node);
  } else {
    Unsupported("");
  }
}

}  // namespace frit::pt2
