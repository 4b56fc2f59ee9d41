# The kubelet's config.json.
#
# Values stay as the text that they were. ConvertFrom-Json refuses keys that differ only in case, may
# turn a password into a date, and quotes its input when it fails.

$JsonString = '"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'

# Shrinks each well-formed value to one character, from the inside out.
function Test-JsonObject($Text) {
    if ($Text -notmatch '^\s*\{' -or $Text -match '[\x01\x02]') { return $false }
    $shape = $Text -creplace $JsonString, [char]1 -creplace 'true|false|null|-?\d+(\.\d+)?([eE][-+]?\d+)?', [char]2 -replace '[ \t\r\n]'
    do {
        $length = $shape.Length
        $shape = $shape -replace '\[([\x01\x02](,[\x01\x02])*)?\]|\{(\x01:[\x01\x02](,\x01:[\x01\x02])*)?\}', [char]2
    } while ($shape.Length -lt $length)
    $length -eq 1
}

function Get-Members($Object) {
    $value = "(?:$JsonString" + '|(?<open>[\[{])|(?<-open>[\]}])|(?(open)[^"\[\]{}]|[^",\[\]{}]))+'
    foreach ($m in [regex]::Matches("$Object", "\G[\s{,]*(?<key>$JsonString)\s*:\s*(?<value>$value)")) {
        @{ Key = $m.Groups['key'].Value; Name = ConvertFrom-Quoted $m.Groups['key'].Value; Value = $m.Groups['value'].Value.Trim() }
    }
}

function Get-Value($Object, $Name) { foreach ($m in Get-Members $Object) { if ($m.Name -eq $Name) { return $m.Value } } }

function Join-Members($Members) { '{' + (@(foreach ($m in $Members) { "$($m.Key):$($m.Value)" }) -join ',') + '}' }

# Returns where the last bundle put the logins, which follows the kubelet's root-dir.
function Get-LoginsPath {
    $kept = ConvertFrom-Data (Read-File "$($Run.Dir)/registry.bundle")
    if ($kept -cmatch '\nkubelet-logins (\S+)') { Get-Path (ConvertFrom-Data $Matches[1]) } else { Get-Path 'C:/var/lib/kubelet/config.json' }
}

function Get-Auth($Entry) {
    $auth = "$(ConvertFrom-Quoted (Get-Value $Entry 'auth'))".Trim()
    if ($auth.EndsWith('=')) { $auth } else { $auth + '=' * (-$auth.Length -band 3) }
}

# One "auth" that is not a name and a password in base64 makes the kubelet ignore the whole file.
function Test-Undecodable($Entry) {
    $auth = Get-Auth $Entry
    try { $auth -and (ConvertFrom-Data $auth) -notmatch ':' } catch { $true }
}

# Without a record, this only undoes what an earlier run did.
function Add-KubeletLogins($Path, $Record) {
    $text = (ConvertFrom-Data (Read-File $Path)).Trim()
    if (!$Record -and $text -cnotmatch '"latchkey(Replaced)?"\s*:') { return }
    if ($text -and !(Test-JsonObject $text)) { throw "$Path is not a JSON object, so logins cannot be added to it. Correct or delete it" }

    $auths = @(Get-Members (Get-Value $text 'auths') | Where-Object { (Get-Value $_.Value 'latchkey') -ne 'true' })
    foreach ($m in Get-Members (Get-Value $text 'latchkeyReplaced')) {
        if (!($auths | Where-Object { $_.Name -ceq $m.Name })) { $auths += $m }
    }
    $top = @(Get-Members $text | Where-Object { 'auths', 'latchkeyReplaced' -notcontains $_.Name })
    if ($Record) {
        $replaced = @($auths | Where-Object { $_.Name.ToLowerInvariant() -cmatch $Record.Fields[2] -or (Test-Undecodable $_.Value) })
        $auths = @($auths | Where-Object { $replaced -notcontains $_ }) + @(Get-Members (Get-Value $Record.Fields[1] 'auths'))
        if ($replaced) { $top += @{ Key = '"latchkeyReplaced"'; Value = Join-Members $replaced } }
    }
    $Run.Plan[$Path] = $null
    if ($auths -or $top) { $Run.Plan[$Path] = ConvertTo-Data ((Join-Members (@(@{ Key = '"auths"'; Value = Join-Members $auths }) + $top)) + "`n") }
}

# Returns the entries that the kubelet would try for an image, in its order.
function Find-KubeletLogins($Image) {
    $found = foreach ($m in Get-Members (Get-Value (ConvertFrom-Data (Read-File (Get-LoginsPath))) 'auths')) {
        $key = $m.Name -replace '^https?://' -replace '^([^/]+)/v[12]/', '$1/' -replace '^([^/]+)/$', '$1' -replace '^index\.docker\.io$', 'docker.io'
        $registry, $prefix = $key -split '/', 2
        $pattern = '^' + [regex]::Escape($registry).Replace('\*', '[^./:]*') + '/' + [regex]::Escape("$prefix")
        if (($Image -replace '@.*' -replace ':[^/]*$') -cnotmatch $pattern) { continue }
        # Sort-Object goes by a language's rules, which order hexadecimal digits as the kubelet orders bytes.
        @{ Order = [BitConverter]::ToString([Text.Encoding]::UTF8.GetBytes($key)).Replace('-', ''); Value = $m.Value }
    }
    $found | Sort-Object -Descending -Property { $_.Order } | ForEach-Object { $_.Value }
}
