# What the scripts of this folder share.
read <- function(name) read.csv(paste0(name, ".csv"))
version <- function(package) paste(package, packageVersion(package))
store <- function(name, values) {
  json <- jsonlite::toJSON(values, digits = I(14), auto_unbox = TRUE, na = "null", null = "null")
  writeLines(json, paste0(name, ".json"))
}
plain <- function(table) unname(as.matrix(table))

# Run each call, and keep its numbers under the call's own text, which is a row of docs/from-r.md.
rows <- function(calls, where) {
  numbers <- Map(function(call, pick) pick(eval(str2lang(call), where)), names(calls), calls)
  lapply(numbers, function(values) as.numeric(t(plain(values))))
}
