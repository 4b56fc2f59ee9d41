# Reads the format of ../bundle.go. No error quotes a line, since any may hold a secret.

function Read-Bundle($Source, $Data) {
    $fieldCounts = @{
        'file' = 2; 'program' = 4; 'provider' = 4; 'mirror-provider' = 4; 'held' = 1; 'sandbox-pull' = 3; 'provider-login' = 3; 'only-where' = 2; 'kubelet-reads' = 1
        'kubelet-logins' = 3; 'containerd-login' = 3; 'containerd-key' = 4; 'containerd-hosts' = 2; 'rke2-file' = 2; 'service-file' = 3; 'mirror-login' = 1
        'containerd' = 3; 'new-config' = 2; 'setting' = 5; 'folder' = 1; 'smb' = 0; 'defender' = 1; 'pull' = 3; 'list-image' = 3
    }
    $lines = (ConvertFrom-Data $Data).Trim() -split '\s*\n'
    if ($lines[0] -cnotmatch '^latchkey-bundle 1 ([a-z0-9]+)$') { throw "$Source is not a Latchkey bundle of format 1" }
    $bundle = @{ Name = $Matches[1]; Data = $Data; Records = @(); Files = [ordered]@{} }
    if ($lines[-1] -cne 'end') { throw "$Source is cut short" }
    for ($i = 1; $i -lt $lines.Count - 1; $i++) {
        $words = $lines[$i] -split ' ' -replace '^-$'
        $record = @{ Kind = $words[0]; Data = @($words | Select-Object -Skip 1) }
        if ($fieldCounts[$record.Kind] -ne $record.Data.Count) {
            throw "line $($i + 1) of $Source is not a record that this installer knows. Use the installer that came with the bundle"
        }
        try { $record.Fields = @(foreach ($field in $record.Data) { [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($field)) }) }
        catch { throw "line $($i + 1) of $Source is not base64" }
        $bundle.Records += $record
    }
    $bundle
}

function Get-Records($Bundles, $Kinds) {
    foreach ($bundle in $Bundles) { foreach ($record in $bundle.Records) { if ($Kinds -contains $record.Kind) { $record } } }
}

function Test-Build($Build) { !$Build -or $Build -eq (Get-CimInstance -ClassName Win32_OperatingSystem).Version }
