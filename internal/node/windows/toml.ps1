# Edits a TOML file as a list of statements, so that its comments, order and spelling stay.
#
# A statement's Path is its full key with | after each part, or empty for a comment. Each line that is
# added or switched off is marked with the document's Mark, which is how a later run undoes it.

$TomlPart = '"(?:[^"\\\n]|\\.)*"|''[^''\n]*''|[\w-]+'

function Split-Key($Key) {
    $path = ''
    foreach ($m in [regex]::Matches($Key, $TomlPart)) { $path += (ConvertFrom-Quoted $m.Value) + '|' }
    $path
}

function Split-Toml($Text) {
    $key = "(?:$TomlPart)(?:[ \t]*\.[ \t]*(?:$TomlPart))*"
    $strings = '"""(?:\\[\s\S]|[^\\])*?"{3,5}|''''''[\s\S]*?''{3,5}|"(?:[^"\\\n]|\\.)*"|''[^''\n]*'''
    $value = "(?:$strings" + '|(?<open>[\[{])|(?<-open>[\]}])|(?(open)(?:#.*|\n)|(?!))|[^#\n])*'
    $table = ''
    foreach ($m in [regex]::Matches($Text, "[ \t]*(?:\[+[ \t]*(?<header>$key)|(?<key>$key)[ \t]*=[ \t]*(?<value>$value))?.*\n")) {
        $s = @{ Text = $m.Value; Path = ''; Key = $m.Groups['key'].Value; Value = $m.Groups['value'].Value.Trim() }
        if ($s.Key) { $s.Path = $table + (Split-Key $s.Key) }
        elseif ($m.Groups['header'].Success) { $s.Path = $table = Split-Key $m.Groups['header'].Value }
        $s
    }
}

function Read-Toml($Path, $Text, $UndoMarks) {
    $newline = if ($Text -match '\r\n') { "`r`n" } else { "`n" }
    $doc = @{ File = $Path; Newline = $newline; Statements = [Collections.ArrayList]::new() }
    if ($Text -match '[^\n]\z') { $Text += $newline }
    $doc.Before = $Text
    foreach ($mark in $UndoMarks) { $Text = $Text -creplace "(?m)^.* # ${mark}:added[ \t]*\r?\n" -creplace "(?m)^#${mark}:off " }
    $doc.Statements.AddRange(@(Split-Toml $Text))
    $doc
}

function Join-Toml($Doc) { -join @(foreach ($s in $Doc.Statements) { $s.Text }) }

function Find-Statements($Doc, $Pattern) { foreach ($s in $Doc.Statements) { if ($s.Path -cmatch $Pattern) { $s } } }

function Get-TomlValue($Doc, $Path) { foreach ($s in $Doc.Statements) { if ($s.Key -and $s.Path -ceq $Path) { return $s.Value } } }

function Disable-Statements($Doc, $Statements) {
    foreach ($s in $Statements) {
        $s.Text = $s.Text -replace '(?m)^(?!\z)', "#$($Doc.Mark):off "
        $s.Path = ''
    }
}

# Table is the path of the table that is open at that place.
function Add-Lines($Doc, $At, $Lines, $Table = '') {
    $text = -join @(foreach ($line in $Lines -split '\n' -match '\S') { "$line # $($Doc.Mark):added$($Doc.Newline)" })
    foreach ($s in Split-Toml $text) {
        $s.Path = $Table + $s.Path
        $Doc.Statements.Insert($At++, $s)
    }
}

function Set-TomlKey($Doc, $Header, $Key, $Value) {
    $table = Split-Key $Header
    if ((Get-TomlValue $Doc "$table$Key|") -ceq $Value) { return }
    $pattern = '^' + [regex]::Escape($table)
    $old = @(Find-Statements $Doc "$pattern$Key\|$")
    Disable-Statements $Doc @(Find-Statements $Doc "$pattern$" | Where-Object { $_.Value -match '^\{\s*\}$' })
    # A table that dotted keys have opened cannot be given a header, so a neighbour shows how to spell the key.
    $neighbours = $old + @(Find-Statements $Doc "$pattern$" | Where-Object { !$_.Key }) + @(Find-Statements $Doc "$pattern[^|]+\|$" | Where-Object { $_.Key })
    if (!$neighbours) { return Add-Lines $Doc $Doc.Statements.Count "$Header`n$Key = $Value" }
    $dotted = $neighbours[0].Key -replace "(?:$TomlPart)$"
    $open = $table.Substring(0, $table.Length - (Split-Key $dotted).Length)
    Add-Lines $Doc ($Doc.Statements.IndexOf($neighbours[0]) + 1) "$dotted$Key = $Value" $open
    Disable-Statements $Doc $old
}
