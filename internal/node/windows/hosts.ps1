# Plans the bundle's hosts.toml files among the node's own. It does what hosts.sh and hosts.awk do on Linux.

# Returns the node's own statements for a host, from where containerd would take them without ours.
function Get-OwnHostsFile($Bundle, $Name) {
    foreach ($folder in $Bundle.Folders) {
        $folder = if ([IO.Directory]::Exists("$folder/$Name")) { "$folder/$Name" } else { "$folder/$($Name -replace '_(\d+)_$', '$1')" }
        if (![IO.Directory]::Exists($folder)) { continue }
        $text = ConvertFrom-Data (Get-Original $Bundle "$folder/hosts.toml")
        # One hosts folder may be a link to another.
        $text = $text -replace '(?s)^# (Latchkey keeps|Written by Latchkey).*'
        if (!$text) {
            # containerd reads these files only where there is no hosts.toml.
            $files = @([IO.Directory]::GetFiles($folder) -replace '.*[\\/]')
            if ($files -like '*.crt') { $text = "ca = [$($files -like '*.crt' -replace '.+', '''$0''' -join ',')]`n" }
            $pairs = foreach ($file in $files -like '*.cert') { "['$file','$($files -eq ($file -replace 'cert$', 'key'))']" }
            if ($pairs) { $text += "client = [$($pairs -join ',')]`n" }
        }
        if (!$text) { continue }
        if (!(Get-View @($text))) { throw "the node's own hosts.toml in $folder is not valid TOML. Correct it or remove it" }
        $Bundle.Unmerged = "the node's own hosts.toml in $folder cannot be merged with Latchkey's. Write each mirror in it as a [host.""URL""] table"
        foreach ($s in Split-Hosts $text) {
            if ($s.Key -and $s.Path -clike 'host|*' -and !(Get-HostTable $s)) { throw $Bundle.Unmerged }
            # The file may come from another folder than ours goes to.
            if ($s.Key -cmatch '^(ca|client)$') {
                $s.Value = $s.Value -replace "(?<=^|[\[,]\s*)([""'])(?![""']|([a-z]:)?[\\/])", "`$1$($folder.Replace('$', '$$'))/"
                $s.Text = "$($s.Key) = $($s.Value)`n"
            }
            if ($s.Path) { $s }
        }
        return
    }
}

# To containerd a URL is the same with and without / or /v2 at its end.
function Split-Hosts($Text) { foreach ($s in Split-Toml $Text) { $s.Path, $s.Table = $s.Path, $s.Table -creplace '/(v2/?)?\|', '|'; $s } }

function Get-HostTable($Statement) { [regex]::Match($Statement.Table, '^host\|[^|]+\|').Value }

# Spegel, which has a node's address, does not run on Windows.
function Test-Local($Table) { $Table -match '^host\|(https?://)?(localhost|127\.[\d.]+|\[::1\])(:\d+)?[/|]' }

function Get-OurTables($Statements) { $Statements | Where-Object { $_.Key -eq 'latchkey' } | ForEach-Object { $_.Table } }

# Returns one header, or without a name a table of them, as more entries for our table. Our login replaces the node's.
function Get-OtherHeaders($Name, $Value) {
    $entries = if ($Name) { ", ""$($Name.TrimEnd('|'))"" = $Value" } else { $Value -replace '^\{', ',' -replace '\}$' }
    @($entries -replace ", *.?authorization.? *= *($TomlString|\[[^\]]*\])") -like '*=*'
}

# A cache on this node stays in front. The node's TLS settings fill what ours leave open. Its other
# mirrors come last, and only if the registry itself may be asked.
function Add-HostsFile($Bundle, $Name, $Text) {
    $path = "$($Bundle.Folders[0])/$Name/hosts.toml"
    $ours = @(Split-Hosts $Text | Where-Object { !$Bundle.DropHeaders -or $_.Key -ne 'header' })
    $has = @($ours | ForEach-Object { $_.Path })
    # The first release's files have this line, and no mark in their tables.
    $now = @(Split-Hosts ((ConvertFrom-Data (Read-File $path)) -replace '(?s)^# Written by Latchkey.*'))
    $taken = $has + @(Get-OurTables $now)
    $front = @($now | Where-Object { $_.Path -and $Text -notmatch '(?m)^# No other host' -and (Test-Local $_.Table) -and $taken -cnotcontains (Get-HostTable $_) })
    # A server is the last mirror, unless it is an insecure registry's own address.
    $fallback = $has -cnotcontains 'server|' -or ($has -ccontains 'skip_verify|' -and $Text -match '(?m)^server = .http:')
    $own, $back = @(Get-OwnHostsFile $Bundle $Name), ''
    $skipped = @($front | ForEach-Object { $_.Table }) + @(Get-OurTables $own)
    foreach ($s in $own) {
        $url = Get-HostTable $s
        if ($skipped -ccontains $url -or $s.Path -eq 'host|' -or (!$url -and !$fallback)) { continue }
        $same = $ours | Where-Object { $_.Path -ceq $s.Path }
        $header = $ours | Where-Object { $_.Path -ceq "${url}header|" -and $s.Path.StartsWith($_.Path, 'Ordinal') }
        if ($header) { if ($s.Key) { $header.Text = "$($header.Text.TrimEnd() -replace '\}$')$(Get-OtherHeaders $s.Path.Substring($header.Path.Length) $s.Value)}`n" } }
        elseif ($s.Table -and $has -cnotcontains $s.Table) { if ($fallback -or $has -ccontains $url) { $back += $s.Text } }
        elseif ($same -and $s.Path -ceq 'server|') { $same.Text = $s.Text }
        elseif ($same -and $s.Key -eq 'ca') { $same.Text = "ca = [$($same.Value), $($s.Value -replace '^\[|\]$')]`n" }
        elseif (!$same -and !($url -and $s.Key -eq 'override_path')) { @($ours | Where-Object { $_.Path -ceq $s.Table })[0].Text += $s.Text }
    }
    foreach ($s in $ours) { if ($s.Path -eq 'host|') { $s.Text += Join-Toml $front } }
    $merged = (Join-Toml $ours) + $back
    # containerd passes over a file that it cannot parse, in silence.
    if ($own -and !(Get-View @($merged))) { throw $Bundle.Unmerged }
    $Bundle.Files[$path] = ConvertTo-Data $merged
}

function Add-HostFiles($Bundle) {
    $records = @(Get-Records $Bundle 'containerd-hosts')
    foreach ($r in $records) {
        if ($r.Fields[0] -match '(.*)/hosts\.toml$') { Add-HostsFile $Bundle $Matches[1] $r.Fields[1] }
        else { $Bundle.Files["$($Bundle.Folders[0])/$($r.Fields[0])"] = $r.Data[1] }
    }
    # A host's own folder hides the mirrors for all registries, so it gets them too.
    foreach ($r in $records | Where-Object { $_.Fields[0] -eq '_default/hosts.toml' }) {
        foreach ($folder in $Bundle.Folders | Where-Object { [IO.Directory]::Exists($_) }) {
            foreach ($name in [IO.Directory]::GetDirectories($folder) -replace '.*[\\/]' -notlike '_*') {
                if ($Bundle.Files.Contains("$($Bundle.Folders[0])/$name/hosts.toml")) { continue }
                # One that has only an earlier file of ours is about to go.
                $isOurs = $Bundle.Originals.Contains("$folder/$name/hosts.toml") -and $null -eq $Bundle.Originals["$folder/$name/hosts.toml"]
                if (!$isOurs -or [IO.Directory]::GetFileSystemEntries("$folder/$name").Count -gt 1) { Add-HostsFile $Bundle $name $r.Fields[1] }
            }
        }
    }
}
