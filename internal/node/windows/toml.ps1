# Edits a TOML file as a list of statements, so that its comments, order and spelling stay. It does what
# toml.awk and edit.awk do on Linux.
#
# A statement's Path is its full key with | after each part, or empty for a comment. Each line that is
# added or switched off has a mark, which is how a later run undoes it.

$TomlString = '"(?:[^"\\\n]|\\.)*"|''[^''\n]*'''
$TomlPart = "$TomlString|[\w-]+"

function Split-Key($Key) {
    $path = ''
    foreach ($m in [regex]::Matches($Key, $TomlPart)) { $path += ($m.Value -replace '^["'']|["'']$') + '|' }
    $path
}

function Split-Toml($Text) {
    $key = "(?:$TomlPart)(?:[ \t]*\.[ \t]*(?:$TomlPart))*"
    $strings = '"""(?:\\[\s\S]|[^\\])*?"{3,5}|''''''[\s\S]*?''{3,5}|' + $TomlString
    $value = "(?:$strings" + '|(?<open>[\[{])|(?<-open>[\]}])|(?(open)(?:#.*|\n)|(?!))|[^#\n])*'
    $table, $Text = '', ($Text -replace '^\uFEFF' -replace '(?<=[^\n])\z', "`n")
    foreach ($m in [regex]::Matches($Text, "[ \t]*(?:\[+[ \t]*(?<header>$key)|(?<key>$key)[ \t]*=[ \t]*(?<value>$value))?.*\n")) {
        $s = @{ Text = $m.Value; Path = ''; Key = $m.Groups['key'].Value; Value = $m.Groups['value'].Value.Trim() }
        if ($s.Key) { $s.Path = $table + $(if ($s.Key -match '^\w+$') { $s.Key + '|' } else { Split-Key $s.Key }) }
        elseif ($m.Groups['header'].Success) { $s.Path = $table = Split-Key $m.Groups['header'].Value }
        $s.Table = $table
        $s
    }
}

function Join-Toml($Statements) { -join @(foreach ($s in $Statements) { $s.Text }) }

function Get-Settings($Text) { foreach ($s in Split-Toml $Text) { if ($s.Key) { "$($s.Path)=$($s.Value)" } } }

function Get-Strings($Text) { foreach ($m in [regex]::Matches("$Text", "#.*|$TomlString")) { if ($m.Value -match '^[^#]..') { ConvertFrom-Quoted $m.Value } } }

function Undo-Edits($Text, $Mark) {
    $added = " # ${Mark}:added[ \t]*"
    # A key that someone wrote below a header of ours keeps that header.
    $plain = $Text -creplace "(?m)^(\[.*)$added(?=\r?\n(.*$added\r?\n|[ \t]*(#(?!latchkey).*|\r?)\n)*(?!.*$added\r?\n)[ \t]*[^\s#\[])", '$1'
    $plain = $plain -creplace "(?m)^.*$added\r?\n" -creplace "(?m)^#${Mark}:off "
    if ($Text -cmatch "(?m)^#open$added") { $plain = $plain -replace '\r?\n\z' }
    if ($Text -cmatch "(?m)^#bom$added") { "$([char]65279)$plain" } else { $plain }
}

# Gives a setting one spelling, whichever table names and quotes it has.
function Get-Plain($Setting) { $Setting -replace '^plugins\|[^|]*\|' -replace '^pinned_images\|sandbox', 'sandbox_image' -replace '["''\\]' }

# A tool that rewrites a config drops the marks, and may copy our settings to another file. They are known
# by what the last run applied. A secret gives away a whole login. Any other value may as well be the site's, so
# it counts only beside such a secret, or if no file is marked any more.
function Remove-Copies($Text, $Applied, $Marked) {
    if (!$Applied -or $Text -cmatch '(?m)^#latchkey:off | # latchkey:added\s*$') { return $Text }
    $statements, $known = @(Split-Toml $Text), @($Applied -like 'plugins*' -notlike '*|username|=*' | ForEach-Object { Get-Plain $_ })
    $copies = @(foreach ($s in $statements) { if ($s.Key -and $known -ccontains (Get-Plain "$($s.Path)=$($s.Value)")) { [regex]::Escape(($s.Path -replace '(?<=\|auth\|)[^|]*\|$')) } })
    if (!$copies -or ($Marked -and !($copies -like '*|auth\|'))) { return $Text }
    Join-Toml ($statements | Where-Object { $_.Path -cnotmatch "^($($copies -join '|'))" })
}

# containerd refuses its old tables for mirrors and TLS beside config_path. One that still does something is not ours to drop.
function Assert-Retired($Statement, $HostFiles) {
    $part = $Statement.Path.Split('|')
    if (($part[3] -ne 'mirrors' -and $part[5] -ne 'tls') -or $Statement.Value -match '^(""|''''|false|\[\s*\]|\{\s*\})?$') { return }
    if ($part[4] -eq 'docker.io' -and $Statement.Value -match '^\[\s*.https://registry-1\.docker\.io.,?\s*\]$') { return }
    if ($HostFiles -notcontains ($part[4] -replace ':(\d+)$', '_$1_' -replace '^\*$', '_default') + '/hosts.toml') {
        throw "has a mirror or TLS setting for $($part[4]) in the old form, which containerd cannot combine with hosts.toml. Move it to registryAuth.mirrors or registryAuth.certificateAuthorities"
    }
}

# Switches off what matches Edit.Ours, and adds the keys of the text Add. TOML forbids a second definition
# of a table, and any addition to an inline one.
function Add-Edits($Text, $Edit, $Add, $AddVersion) {
    $newline = if ($Text -match '^.*\r\n') { "`r`n" } else { "`n" }
    $mark, $changed, $new = " # $($Edit.Mark):added$newline", ($Add -or $AddVersion), [ordered]@{}
    $statements = @(Split-Toml ($Text -replace '(?<=[^\n\uFEFF])\z', $newline))
    foreach ($s in $statements) {
        if ($s.Path -cmatch $Edit.Ours) { Assert-Retired $s $Edit.HostFiles }
        elseif (!$s.Key -or ("$($s.Path)auth|" -cnotmatch $Edit.Ours -and "$($s.Path)$($s.Value)" -cnotmatch '\|(registry|configs|pinned_images|cni)\|\{\s*\}$')) { continue }
        $s.Text, $s.Path, $changed = ($s.Text -replace '(?m)^(?!\z)', "#$($Edit.Mark):off "), '', $true
    }
    if (!$changed) { return $Text }
    foreach ($key in Split-Toml $Add) {
        $table, $line = $key.Table, ($key.Text.TrimEnd() + $mark)
        if (!$key.Key) { $header = $line }
        if (!$key.Key -or !$table) { continue }
        foreach ($s in $statements) {
            if (!$s.Path) { continue }
            if ($s.Key -and $table.StartsWith($s.Path, 'Ordinal')) { throw "keeps $($s.Path.Replace('|', '.'))* in an inline table, which TOML lets nobody add to. Write it as a table with a [header]" }
            # A table that dotted keys have opened cannot be given a header.
            if ($s.Path -ceq $table -or ($s.Key -and $s.Path.StartsWith($table, 'Ordinal') -and $s.Table.Length -lt $table.Length)) {
                $s.Text += ($table.Substring($s.Table.Length) -replace '([^|]+)\|', '"$1".') + $line
                $line = ''
                break
            }
        }
        if ($line -and !$new[$table]) { $new[$table] = $header }
        if ($line) { $new[$table] += $line }
    }
    # containerd 2 refuses a byte order mark. These lines bring it back, and the lack of a last newline.
    $top = @(if ($Text -match '^\uFEFF') { "#bom$mark" }; if ($Text -match '[^\n\uFEFF]\z') { "#open$mark" }; if ($AddVersion) { "version = 2$mark" })
    (-join $top) + (Join-Toml $statements) + (-join @($new.Values))
}
