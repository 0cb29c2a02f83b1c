#include "frit/backends/cpu/codegen/function_builder.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include "frit/backends/cpu/generated/generated_kernel.h"

namespace frit::cpu {
namespace {

bool IsVector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

std::vector<LLVMValueRef> Unwrap(const std::vector<Expr>& values) {
  std::vector<LLVMValueRef> unwrapped;
  for (Expr value : values) unwrapped.push_back(value.get());
  return unwrapped;
}

// Gives all the terms one type, of at least this many lanes.
std::vector<Expr> Unify(const std::vector<Term>& terms, int lanes = 1) {
  Expr model;
  for (const Term& term : terms) {
    if (!term.expr) continue;
    model = term.expr;
    lanes = std::max(lanes, model.lanes());
  }
  std::vector<Expr> unified;
  for (const Term& term : terms) {
    unified.push_back((term.expr ? term.expr : model.Like(term.number)).Spread(lanes));
  }
  return unified;
}

}  // namespace

LLVMTypeRef Expr::element_type() const {
  return IsVector(type()) ? LLVMGetElementType(type()) : type();
}

int Expr::lanes() const {
  return IsVector(type()) ? static_cast<int>(LLVMGetVectorSize(type())) : 1;
}

bool Expr::is_float() const {
  const LLVMTypeKind kind = LLVMGetTypeKind(element_type());
  return kind == LLVMFloatTypeKind || kind == LLVMDoubleTypeKind;
}

std::optional<int64_t> Expr::constant() const {
  if (lanes() > 1 || LLVMIsAConstantInt(value_) == nullptr) return std::nullopt;
  return LLVMConstIntGetSExtValue(value_);
}

Expr Expr::Like(Scalar number) const { return builder_->Constant(number, type()); }

Expr Expr::Spread(int lanes) const {
  if (this->lanes() == lanes) return *this;
  const Expr one = builder_->Wrap(
      LLVMBuildInsertElement(builder_->get(), LLVMGetPoison(LLVMVectorType(type(), lanes)), value_,
                             builder_->Int(0).get(), ""));
  return one.Shuffle(one, std::vector<int>(lanes, 0));
}

Expr Expr::Lane(int lane) const {
  if (lanes() == 1) return *this;
  return builder_->Wrap(
      LLVMBuildExtractElement(builder_->get(), value_, builder_->Int(lane).get(), ""));
}

Expr Expr::Shuffle(Expr other, const std::vector<int>& picks) const {
  if (picks.size() == 1)
    return picks[0] < lanes() ? Lane(picks[0]) : other.Lane(picks[0] - lanes());
  std::vector<Expr> mask;
  for (int pick : picks) {
    mask.push_back(lanes() > 1 ? builder_->Constant(pick, builder_->Type(DType::kI32))
                   : pick == 0 ? *this
                               : other);
  }
  if (lanes() == 1) return builder_->FromLanes(mask);
  return builder_->Wrap(LLVMBuildShuffleVector(
      builder_->get(), value_, other.get(), LLVMConstVector(Unwrap(mask).data(), mask.size()), ""));
}

Expr Expr::Convert(LLVMOpcode opcode, LLVMTypeRef element) const {
  return builder_->Wrap(LLVMBuildCast(builder_->get(), opcode, value_,
                                      FunctionBuilder::WithLanes(element, lanes()), ""));
}

Expr Expr::BitsAs(DType dtype) const { return Convert(LLVMBitCast, builder_->Type(dtype)); }

Expr Arithmetic(LLVMOpcode on_ints, LLVMOpcode on_floats, const Term& a, const Term& b) {
  const std::vector<Expr> x = Unify({a, b});
  FunctionBuilder& builder = x[0].builder();
  return builder.Wrap(LLVMBuildBinOp(builder.get(), x[0].is_float() ? on_floats : on_ints,
                                     x[0].get(), x[1].get(), ""));
}

Expr Compare(LLVMIntPredicate on_ints, LLVMRealPredicate on_floats, const Term& a, const Term& b) {
  const std::vector<Expr> x = Unify({a, b});
  FunctionBuilder& builder = x[0].builder();
  return builder.Wrap(x[0].is_float()
                          ? LLVMBuildFCmp(builder.get(), on_floats, x[0].get(), x[1].get(), "")
                          : LLVMBuildICmp(builder.get(), on_ints, x[0].get(), x[1].get(), ""));
}

Expr Select(Expr condition, const Term& if_true, const Term& if_false) {
  const std::vector<Expr> x = Unify({if_true, if_false}, condition.lanes());
  FunctionBuilder& builder = condition.builder();
  // A scalar condition would become a branch.
  const Expr mask = condition.Spread(x[0].lanes());
  return builder.Wrap(LLVMBuildSelect(builder.get(), mask.get(), x[0].get(), x[1].get(), ""));
}

Expr Intrinsic(std::string_view name, const std::vector<Term>& operands) {
  const std::vector<Expr> x = Unify(operands);
  return x[0].builder().CallIntrinsic(name, {x[0].type()}, x);
}

Expr AnyLane(Expr mask) {
  if (mask.lanes() == 1) return mask;
  return mask.builder().CallIntrinsic("llvm.vector.reduce.or", {mask.type()}, {mask});
}

FunctionBuilder::FunctionBuilder()
    : context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext("kernel", context_)),
      builder_(LLVMCreateBuilderInContext(context_)) {
  LLVMTypeRef parameter = PointerType();
  function_ = LLVMAddFunction(module_, "kernel",
                              LLVMFunctionType(LLVMVoidTypeInContext(context_), &parameter, 1, 0));
  entry_ = NewBlock();
  LLVMBasicBlockRef start = NewBlock();
  LLVMPositionBuilderAtEnd(builder_, entry_);
  LLVMBuildBr(builder_, start);
  LLVMPositionBuilderAtEnd(builder_, start);
}

FunctionBuilder::~FunctionBuilder() {
  LLVMDisposeBuilder(builder_);
  LLVMDisposeModule(module_);
  LLVMContextDispose(context_);
}

LLVMTypeRef FunctionBuilder::Type(DType dtype, int lanes) const {
  if (dtype == DType::kF32) return WithLanes(LLVMFloatTypeInContext(context_), lanes);
  if (dtype == DType::kF64) return WithLanes(LLVMDoubleTypeInContext(context_), lanes);
  return WithLanes(LLVMIntTypeInContext(context_, dtype == DType::kBool ? 1 : 8 * ByteWidth(dtype)),
                   lanes);
}

LLVMTypeRef FunctionBuilder::WithLanes(LLVMTypeRef element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

Expr FunctionBuilder::Constant(Scalar number, LLVMTypeRef type) {
  if (IsVector(type)) {
    std::vector lanes(LLVMGetVectorSize(type), Constant(number, LLVMGetElementType(type)).get());
    return Wrap(LLVMConstVector(lanes.data(), lanes.size()));
  }
  if (LLVMGetTypeKind(type) != LLVMIntegerTypeKind)
    return Wrap(LLVMConstReal(type, number.AsDouble()));
  const uint64_t mask = ~uint64_t{0} >> (64 - LLVMGetIntTypeWidth(type));
  return Wrap(LLVMConstInt(type, number.AsInt() & mask, 0));
}

Expr FunctionBuilder::Number(const Size& size) {
  if (size.is_static()) return Int(size.hint());
  const auto known =
      std::ranges::find_if(numbers_, [&](const Size& other) { return Same(other, size); });
  const int64_t position = known - numbers_.begin();
  if (known == numbers_.end()) numbers_.push_back(size);
  const Expr table = Argument(offsetof(KernelCall, numbers), PointerType());
  return InBlock(
      entry_, [&] { return Load(Type(DType::kI64), Offset(table, position * sizeof(int64_t))); });
}

Expr FunctionBuilder::LaneNumbers(DType dtype, int lanes) {
  std::vector<Expr> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.push_back(Constant(lane, Type(dtype)));
  return FromLanes(numbers);
}

Expr FunctionBuilder::FromLanes(const std::vector<Expr>& lanes) {
  if (lanes.size() == 1) return lanes[0];
  LLVMValueRef vector = LLVMGetPoison(LLVMVectorType(lanes[0].type(), lanes.size()));
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    vector = LLVMBuildInsertElement(builder_, vector, lanes[lane].get(), Int(lane).get(), "");
  }
  return Wrap(vector);
}

Expr FunctionBuilder::Offset(Expr pointer, Term bytes) {
  LLVMValueRef offset = (bytes.expr ? bytes.expr : Int(bytes.number.AsInt())).get();
  return Wrap(LLVMBuildGEP2(builder_, Type(DType::kU8), pointer.get(), &offset, 1, ""));
}

Expr FunctionBuilder::Load(LLVMTypeRef type, Expr pointer) {
  LLVMValueRef load = LLVMBuildLoad2(builder_, type, pointer.get(), "");
  LLVMSetAlignment(load, 1);
  return Wrap(load);
}

Expr FunctionBuilder::Store(Expr value, Expr pointer) {
  LLVMValueRef store = LLVMBuildStore(builder_, value.get(), pointer.get());
  LLVMSetAlignment(store, 1);
  return Wrap(store);
}

void FunctionBuilder::Annotate(Expr instruction, std::string_view kind,
                               const std::vector<Expr>& operands) {
  LLVMSetMetadata(instruction.get(), LLVMGetMDKindIDInContext(context_, kind.data(), kind.size()),
                  LLVMMDNodeInContext(context_, Unwrap(operands).data(), operands.size()));
}

Expr FunctionBuilder::Variable(LLVMTypeRef type) {
  return InBlock(entry_, [&] { return Wrap(LLVMBuildAlloca(builder_, type, "")); });
}

Expr FunctionBuilder::Zeros(int64_t bytes) {
  const std::string name = "zeros" + std::to_string(bytes);
  if (LLVMValueRef known = LLVMGetNamedGlobal(module_, name.c_str())) return Wrap(known);
  LLVMTypeRef type = LLVMArrayType2(Type(DType::kU8), bytes);
  LLVMValueRef zeros = LLVMAddGlobal(module_, type, name.c_str());
  LLVMSetInitializer(zeros, LLVMConstNull(type));
  LLVMSetGlobalConstant(zeros, 1);
  LLVMSetLinkage(zeros, LLVMPrivateLinkage);
  LLVMSetAlignment(zeros, 64);
  return Wrap(zeros);
}

Expr FunctionBuilder::Argument(size_t offset, LLVMTypeRef type) {
  return InBlock(entry_,
                 [&] { return Load(type, Offset(Wrap(LLVMGetParam(function_, 0)), offset)); });
}

Expr FunctionBuilder::CallIntrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                                    const std::vector<Expr>& operands) {
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(
      module_, LLVMLookupIntrinsicID(name.data(), name.size()), overloads.data(), overloads.size());
  return Wrap(LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee,
                             Unwrap(operands).data(), operands.size(), ""));
}

void FunctionBuilder::CallPointer(Expr function, const std::vector<Expr>& operands) {
  std::vector<LLVMTypeRef> types;
  for (Expr operand : operands) types.push_back(operand.type());
  LLVMBuildCall2(builder_,
                 LLVMFunctionType(LLVMVoidTypeInContext(context_), types.data(), types.size(), 0),
                 function.get(), Unwrap(operands).data(), operands.size(), "");
}

void FunctionBuilder::For(Expr begin, Expr end, const std::function<void(Expr)>& body) {
  if ((end - begin).constant() == 1) return body(begin);
  If(begin < end, [&] {
    LLVMBasicBlockRef sources[2] = {current_block()};
    LLVMBasicBlockRef top = NewBlock();
    LLVMBuildBr(builder_, top);
    LLVMPositionBuilderAtEnd(builder_, top);
    const Expr counter = Wrap(LLVMBuildPhi(builder_, begin.type(), ""));
    body(counter);
    const Expr next = Wrap(LLVMBuildNSWAdd(builder_, counter.get(), Int(1).get(), ""));
    sources[1] = current_block();
    LLVMValueRef values[] = {begin.get(), next.get()};
    LLVMAddIncoming(counter.get(), values, sources, 2);
    LLVMBasicBlockRef after = NewBlock();
    LLVMBuildCondBr(builder_, IsNotEqual(next, end).get(), top, after);
    LLVMPositionBuilderAtEnd(builder_, after);
  });
}

void FunctionBuilder::If(Expr condition, const std::function<void()>& then,
                         const std::function<void()>& otherwise) {
  if (const std::optional<int64_t> known = condition.constant()) {
    if (const auto& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  LLVMBasicBlockRef then_block = NewBlock();
  LLVMBasicBlockRef else_block = NewBlock();
  LLVMBasicBlockRef after = otherwise ? NewBlock() : else_block;
  LLVMBuildCondBr(builder_, condition.get(), then_block, else_block);
  for (const auto& [block, emit] :
       {std::pair(then_block, &then), std::pair(else_block, &otherwise)}) {
    if (!*emit) continue;
    LLVMPositionBuilderAtEnd(builder_, block);
    (*emit)();
    LLVMBuildBr(builder_, after);
  }
  LLVMPositionBuilderAtEnd(builder_, after);
}

void FunctionBuilder::IfRarely(Expr condition, const std::function<void()>& then) {
  LLVMBasicBlockRef before = current_block();
  If(condition, then);
  if (condition.constant()) return;
  constexpr std::string_view kWeights = "branch_weights";
  Annotate(Wrap(LLVMGetBasicBlockTerminator(before)), "prof",
           {Wrap(LLVMMDStringInContext(context_, kWeights.data(), kWeights.size())),
            Constant(1, Type(DType::kI32)), Constant(1000, Type(DType::kI32))});
}

Expr FunctionBuilder::InBlock(LLVMBasicBlockRef block, const std::function<Expr()>& emit) {
  LLVMBasicBlockRef resume = current_block();
  if (block == resume) return emit();
  // A call from within `emit` must come back to before the same instruction.
  LLVMValueRef resume_before = std::exchange(next_, LLVMGetBasicBlockTerminator(block));
  LLVMPositionBuilder(builder_, block, next_);
  const Expr result = emit();
  next_ = resume_before;
  LLVMPositionBuilder(builder_, resume, next_);
  return result;
}

}  // namespace frit::cpu
