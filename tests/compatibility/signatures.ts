/** Prints the nodes of `deno doc --json` as TypeScript, without comments or locations. */

const list = (items = [], print, between = ", ") => items.map(print).join(between);
const around = (open, text, close = "") => text ? open + text + close : "";
const flag = (isSet, text) => isSet ? text : "";
const typeArguments = (types) => around("<", list(types, type), ">");
const typeParameters = (parameters) => around("<", list(parameters, typeParameter), ">");

export function declaration(name, { kind, def }) {
  const head = name + typeParameters(def.typeParams);
  if (kind === "function") return `function ${name}${signature(def)}`;
  if (kind === "typeAlias") return `type ${head} = ${type(def.tsType)}`;
  if (kind === "variable") return `const ${name}: ${type(def.tsType)}`;
  if (kind !== "class" && kind !== "interface") throw new Error(`cannot print the ${kind} ${name}`);
  const parents = around(" extends ", kind === "class" ? def.extends : list(def.extends, type)) +
    around(" implements ", list(def.implements, type));
  return [`${kind} ${head}${parents}`, ...members(def)].join("\n  ");
}

function members({ constructors = [], properties = [], methods = [], ...rest }) {
  const key = ({ name, isStatic, optional }) =>
    flag(isStatic, "static ") + name + flag(optional, "?");
  return [
    ...constructors.map((node) => `constructor${signature(node)}`),
    ...(rest.callSignatures ?? []).map((node) => signature(node)),
    ...(rest.indexSignatures ?? []).map((node) => `[index]${signature(node)}`),
    ...properties.map((node) =>
      flag(node.readonly, "readonly ") + key(node) + around(": ", type(node.tsType))
    ).sort(),
    ...methods.map((node) =>
      flag(node.kind !== "method", `${node.kind} `) + key(node) +
      signature(node.functionDef ?? node)
    ).sort(),
  ];
}

function signature({ typeParams, params, returnType, tsType }, arrow = ": ") {
  const result = around(arrow, type(returnType ?? tsType));
  return `${typeParameters(typeParams)}(${list(params, parameter)})${result}`;
}

function parameter(node) {
  if (node.kind === "assign") return parameter({ ...node.left, optional: true });
  const name = node.kind === "rest" ? `...${node.arg.name}` : node.name ?? node.kind;
  return name + flag(node.optional, "?") + around(": ", type(node.tsType));
}

function typeParameter(node) {
  return node.name + around(" extends ", type(node.constraint)) + around(" = ", type(node.default));
}

const TYPES = {
  keyword: (word) => word,
  this: () => "this",
  literal: (value) => JSON.stringify(value[value.kind]),
  typeRef: ({ typeName, typeParams }) => typeName + typeArguments(typeParams),
  typeQuery: (name) => `typeof ${name}`,
  importType: ({ specifier, qualifier }) => `import("${specifier}").${qualifier}`,
  union: (types) => list(types, type, " | "),
  intersection: (types) => list(types, type, " & "),
  array: (item) => `${type(item)}[]`,
  tuple: (items) => `[${list(items, type)}]`,
  optional: (item) => `${type(item)}?`,
  rest: (item) => `...${type(item)}`,
  parenthesized: (inner) => `(${type(inner)})`,
  typeOperator: ({ operator, tsType }) => `${operator} ${type(tsType)}`,
  indexedAccess: ({ objType, indexType }) => `${type(objType)}[${type(indexType)}]`,
  fnOrConstructor: (node) => signature(node, " => "),
  typeLiteral: (node) => `{ ${members(node).join("; ")} }`,
  infer: ({ typeParam }) => `infer ${typeParameter(typeParam)}`,
  conditional: ({ checkType, extendsType, trueType, falseType }) =>
    `${type(checkType)} extends ${type(extendsType)} ? ${type(trueType)} : ${type(falseType)}`,
  mapped: ({ typeParam, nameType, optional, tsType }) =>
    `{ [${typeParam.name} in ${type(typeParam.constraint)}${around(" as ", type(nameType))}]` +
    `${flag(optional, "?")}: ${type(tsType)} }`,
};

function type(node) {
  if (!node) return "";
  if (!TYPES[node.kind]) throw new Error(`cannot print the type ${JSON.stringify(node)}`);
  return TYPES[node.kind](node.value);
}
