# Built-ins of jq that jaq lacks, or gives another meaning.
def del(paths): delpaths([path(paths)]);
def join_strings($separator): join($separator);
def join($separator): [.[] | if . == null then "" else tostring end] | join_strings($separator);
def from_entries: reduce .[] as $entry ({};
  .[$entry | .key // .name // .Key // .Name // .k | tostring] = ($entry | if has("value") then .value else .Value // .v end));
def with_entries(change): to_entries | map(change) | from_entries;
def ltrimstr_of_string($prefix): ltrimstr($prefix);
def rtrimstr_of_string($suffix): rtrimstr($suffix);
def ltrimstr($prefix): if isstring and ($prefix | isstring) then ltrimstr_of_string($prefix) end;
def rtrimstr($suffix): if isstring and ($suffix | isstring) then rtrimstr_of_string($suffix) end;
def todate: floor | todateiso8601;
def scan($pattern; $flags):
  matches($pattern; "g" + $flags)[] | if length > 1 then [.[1:][].string] else .[0].string end;
def scan($pattern): scan($pattern; "");
def IN(source): . as $value | any(source; . == $value);
def IN(values; source): any(values | IN(source); .);
def INDEX(rows; key): [rows | {key: key, value: .}] | from_entries;
def INDEX(key): INDEX(.[]; key);
def leaf_paths: paths(scalars);
def cells(quote): map(if isstring then quote elif . == null then "" elif . < [] then tojson else error("a cell cannot be an \(type)") end);
def @csv: cells("\"" + (split("\"") | join("\"\"")) + "\"") | join(",");
def @tsv: cells(gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r")) | join("\t");
